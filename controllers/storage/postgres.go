package storage

import (
	"bytes"
	"context"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/kube"
	"crewmemory.dev/warm-operator/controllers/podstatus"
	"crewmemory.dev/warm-operator/controllers/resources"
)

// postgres keeps the records in a schema of the user's database. The operator never connects to it.
type postgres struct {
	resources.Postgres
	crew    *v1alpha1.CrewMemory
	objects kube.Objects
	secrets kube.UserSecrets
}

// Prepare copies the user's URI and CA into the Secrets that the pods read.
// If one cannot be used, the last good one stays.
func (p postgres) Prepare(ctx context.Context, past Past) (Prepared, error) {
	if err := p.leaveVolume(ctx); err != nil {
		return Prepared{}, err
	}
	id := resources.DatabaseID(p.crew)
	var existing corev1.Secret
	if err := p.objects.Get(ctx, id, &existing); err != nil {
		return Prepared{}, err
	}
	var deployment appsv1.Deployment
	if err := p.objects.Get(ctx, resources.EngineID(p.crew), &deployment); err != nil {
		return Prepared{}, err
	}
	pods, err := podstatus.ListEngines(ctx, p.objects.Client, p.crew)
	if err != nil {
		return Prepared{}, err
	}

	database := resources.DatabaseIn(&existing)
	uri, uriErr := UserURI(ctx, p.secrets, p.crew)
	if uriErr == nil {
		hasServed := past.HasServed && (!past.Last.IsKnown || past.Last.Schema == p.crew.Schema())
		uriErr = checkSwitch(p.crew, database, uri, hasServed || slices.ContainsFunc(pods, podstatus.IsServing))
	}
	switch {
	case uriErr == nil:
		database.URI = uri
	case kube.IsFailure(uriErr) || len(database.URI) == 0:
		return Prepared{}, uriErr
	}

	specs := []corev1.PodSpec{deployment.Spec.Template.Spec}
	for _, pod := range pods {
		specs = append(specs, pod.Spec)
	}
	prepared := Prepared{
		Fingerprint: database.Fingerprint(),
		HeldBack:    uriErr,
		IsSwitching: slices.ContainsFunc(specs, database.DiffersFromPod),
	}
	// A CA that comes with a refused URI may be another database's, so the pods keep the one that they have.
	prepared.CA.IsUsed = resources.HasDatabaseCA(resources.TemplateOf(&deployment).Pod().Spec)
	if uriErr == nil {
		copier := caCopier{
			crew: p.crew, objects: p.objects, secrets: p.secrets,
			pods: pods, isInTemplate: prepared.CA.IsUsed, noSupport: past.NoCASupport,
		}
		if prepared.CA, prepared.HeldBack, err = copier.apply(ctx); err != nil {
			return Prepared{}, err
		}
	}
	hasEarlierURI := func(spec corev1.PodSpec) bool { return !database.IsGivenTo(spec) }
	if !slices.ContainsFunc(specs, hasEarlierURI) && podstatus.IsRolledOut(&deployment) {
		database.Given = nil
	}
	_, err = p.objects.Apply(ctx, id, &existing, resources.DatabaseSecret(p.crew, database))
	return prepared, err
}

// leaveVolume tidies up after a spec that was corrected from a volume. A claim that is bound stays.
func (p postgres) leaveVolume(ctx context.Context) error {
	p.crew.Status.VolumeSize = nil
	p.crew.Status.StorageClassName = nil
	var claim corev1.PersistentVolumeClaim
	if err := kube.GetOwned(ctx, p.objects.Client, resources.EngineID(p.crew), &claim); err != nil {
		return kube.IgnoreNotReady(err)
	}
	if !resources.IsMadeFor(&claim, p.crew) || !isUnbound(&claim) {
		return nil
	}
	return deleteUnbound(ctx, p.objects, &claim)
}

// UserURI returns the URI in the Secret that a CrewMemory on PostgreSQL refers to.
func UserURI(ctx context.Context, secrets kube.UserSecrets, crew *v1alpha1.CrewMemory) ([]byte, error) {
	ref := crew.Spec.Storage.Postgres.SecretRef
	secret, err := secrets.Get(ctx, crew.Namespace, ref.Name)
	if err != nil {
		return nil, err
	}
	uri := bytes.TrimSpace(secret.Data[ref.Key])
	if len(uri) == 0 {
		return nil, kube.Stalled(v1alpha1.ReasonSecretNotUsable, "Secret %s has no entry %s; "+
			"put the database's URI there, or name another entry in storage.postgres.secretRef.key", ref.Name, ref.Key)
	}
	return uri, nil
}

// checkSwitch keeps an engine on its database until it is hibernated, because the other database may be empty or a
// typing mistake. An outage does not count as hibernation, since it may pass. An engine that has never served has no
// records to leave behind, so it may switch at once.
func checkSwitch(crew *v1alpha1.CrewMemory, database resources.Database, uri []byte, hasServed bool) error {
	if !hasServed || crew.IsHibernated() || !database.DiffersFrom(uri) {
		return nil
	}
	return kube.Stalled(v1alpha1.ReasonDatabaseChanged,
		"the URI in Secret %s has another host, port or database than the pods use, and no records would move; "+
			"correct it, or to change over, set replicas to 0 and then back", crew.Spec.Storage.Postgres.SecretRef.Name)
}

func (postgres) Resize(context.Context, Prepared) error { return nil }

func (postgres) MayHoldRecords(context.Context) (bool, error) { return true, nil }

func (postgres) DeletesRecords(context.Context) (bool, error) { return false, nil }

// Delete removes nothing from the database. A claim of the name is an earlier CrewMemory's.
func (p postgres) Delete(ctx context.Context) (isClaimLeft bool, err error) {
	var claim corev1.PersistentVolumeClaim
	err = kube.GetOwned(ctx, p.objects.Live, resources.EngineID(p.crew), &claim)
	return err != nil || kube.Exists(&claim), kube.IgnoreNotReady(err)
}
