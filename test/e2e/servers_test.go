//go:build e2e

package e2e

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	_ "embed"
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/pki"
	"crewmemory.dev/warm-operator/test/enginetest"
	"crewmemory.dev/warm-operator/test/kubetest"
)

const (
	bucket      = "backups"
	accessKeyID = "e2e"
	leapDay     = "0 0 29 2 *"
	identities  = `{"identities": [{"name": "e2e", "credentials": [{"accessKey": %q, "secretKey": %q}], ` +
		`"actions": ["Admin", "Read", "List", "Write"]}]}`
)

var (
	//go:embed servers.yaml
	serversManifest string

	// The servers have a namespace of their own, so they outlast any test's.
	serversNamespace = "servers-" + strings.ToLower(rand.Text()[:5])
	s3Host           = "s3." + serversNamespace + ".svc"
	databaseHost     = "postgres-rw." + serversNamespace
	// password is the database's, and the S3 server's secret key.
	password    = rand.Text()
	databaseURI = fmt.Sprintf("postgresql://app:%s@%s:5432/app", password, databaseHost)

	// startServers returns the CA of both servers, and waits for neither.
	startServers = sync.OnceValues(createServers)
)

func createServers() (caCert []byte, err error) {
	authority, err := pki.Authority(pki.Pair{}, "servers", time.Now())
	if err != nil {
		return nil, err
	}
	leaf, err := pki.Leaf(pki.Pair{}, authority, []string{s3Host, databaseHost}, time.Now())
	if err != nil {
		return nil, err
	}
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: serversNamespace, Name: "servers"},
		StringData: map[string]string{
			"password": password,
			"s3.json":  fmt.Sprintf(identities, accessKeyID, password),
			"tls.crt":  string(leaf.Cert),
			"tls.key":  string(leaf.Key),
		},
	}
	// The default account is made a moment after its namespace, and until then no pod of it is admitted.
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: serversNamespace, Name: "servers"}}
	for _, object := range []client.Object{namespaceNamed(serversNamespace), secret, account} {
		if err := admin.Create(context.Background(), object); err != nil {
			return nil, err
		}
	}
	create := exec.Command("kubectl", "--kubeconfig", kubeconfig, "--namespace", serversNamespace, "create", "-f", "-")
	create.Stdin = strings.NewReader(serversManifest)
	if output, err := create.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("%w: %s", err, output)
	}
	return authority.Cert, nil
}

func removeServers() error {
	return client.IgnoreNotFound(admin.Delete(context.Background(), namespaceNamed(serversNamespace)))
}

func usableSecret(name string, entries map[string]string) *corev1.Secret {
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{v1alpha1.LabelUsable: "true"}},
		StringData: entries,
	}
}

// storages are for a test that runs on both.
var storages = map[string]func(kubetest.Namespace, v1alpha1.CrewMemorySpec) v1alpha1.CrewMemorySpec{
	"a volume":   func(_ kubetest.Namespace, spec v1alpha1.CrewMemorySpec) v1alpha1.CrewMemorySpec { return spec },
	"PostgreSQL": onPostgres,
}

// onPostgres makes a Secret like CloudNativePG's, and returns the spec with two replicas on that database.
func onPostgres(n kubetest.Namespace, spec v1alpha1.CrewMemorySpec) v1alpha1.CrewMemorySpec {
	n.T.Helper()
	_, err := startServers()
	n.Must(err)
	secret := usableSecret("postgres-app", map[string]string{
		"username": "app", "password": password, "dbname": "app", "host": "postgres-rw", "port": "5432",
		"uri": databaseURI,
	})
	secret.Type = corev1.SecretTypeBasicAuth
	secret.Labels["cnpg.io/cluster"] = "postgres"
	n.Must(n.Client.Create(n.T.Context(), secret))
	spec.Storage.Postgres = &v1alpha1.Postgres{
		SecretRef: v1alpha1.URIRef{SecretRef: v1alpha1.SecretRef{Name: secret.Name}},
	}
	spec.Replicas = new(int32(2))
	return spec
}

// offerDatabaseCA labels the CA's Secret as a user of CloudNativePG would. It also has the URI insist on verification,
// so that a pod which lacks the CA cannot serve.
func offerDatabaseCA(n kubetest.Namespace) {
	n.T.Helper()
	caCert, err := startServers()
	n.Must(err)
	n.Must(n.Client.Create(n.T.Context(), usableSecret("postgres-ca", map[string]string{"ca.crt": string(caCert)})))
	n.Must(n.Patch(usableSecret("postgres-app", nil), `{"stringData": {"uri": "`+databaseURI+`?sslmode=verify-full"}}`))
}

func dropSchema(n kubetest.Namespace, schema string) {
	n.T.Helper()
	config, err := pgx.ParseConfig(databaseURI)
	n.Must(err)
	config.DialFunc = dialService
	config.LookupFunc = func(_ context.Context, host string) ([]string, error) { return []string{host}, nil }
	database, err := pgx.ConnectConfig(n.T.Context(), config)
	n.Must(err)
	defer database.Close(n.T.Context())
	_, err = database.Exec(n.T.Context(), "DROP SCHEMA "+pgx.Identifier{schema}.Sanitize()+" CASCADE")
	n.Must(err)
}

// withBackups makes a Secret for the S3 server, and returns the spec with backups to it that are not due for long.
// It waits for the bucket, because new storage serves only once it has looked there.
func withBackups(n kubetest.Namespace, spec v1alpha1.CrewMemorySpec) v1alpha1.CrewMemorySpec {
	n.T.Helper()
	caCert, err := startServers()
	n.Must(err)
	secret := usableSecret("s3", map[string]string{
		"AWS_ACCESS_KEY_ID": accessKeyID, "AWS_SECRET_ACCESS_KEY": password, "ca.crt": string(caCert),
	})
	n.Must(n.Client.Create(n.T.Context(), secret))
	awaitBucket(n)
	spec.Backup = &v1alpha1.Backup{Schedule: leapDay, Keep: 2, S3: v1alpha1.S3{
		Endpoint: "https://" + s3Host, Bucket: bucket, Prefix: "warm", SecretRef: v1alpha1.SecretRef{Name: secret.Name},
	}}
	return spec
}

// awaitBucket returns once it takes writes, which is some 15 seconds after SeaweedFS starts.
func awaitBucket(n kubetest.Namespace) {
	n.T.Helper()
	caCert, err := startServers()
	n.Must(err)
	trust := &tls.Config{RootCAs: x509.NewCertPool()}
	trust.RootCAs.AppendCertsFromPEM(caCert)
	s3, err := minio.New(s3Host, &minio.Options{
		Creds: credentials.NewStaticV4(accessKeyID, password, ""), Region: "us-east-1", MaxRetries: 1,
		Secure: true, Transport: &http.Transport{TLSClientConfig: trust, DialContext: dialService},
	})
	n.Must(err)
	enginetest.Eventually(n.T, func() error {
		ctx, cancel := context.WithTimeout(n.T.Context(), 5*time.Second)
		defer cancel()
		made := s3.MakeBucket(ctx, bucket, minio.MakeBucketOptions{})
		content := strings.NewReader(n.Name)
		if _, err := s3.PutObject(ctx, bucket, "probe", content, content.Size(), minio.PutObjectOptions{}); err != nil {
			return errors.Join(made, err)
		}
		return nil
	})
}
