package resources

import (
	"cmp"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"net"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	coreapply "k8s.io/client-go/applyconfigurations/core/v1"

	"crewmemory.dev/warm-operator/api/v1alpha1"
)

const (
	uriField    = "uri"
	saltField   = "salt"
	uriVariable = "WARM_POSTGRES_URL"
)

// Database is the operator's copy of a connection URI. The pods read the copy, never the
// user's Secret, so they get nothing that is put there once it has lost its label.
type Database struct {
	URI []byte
	// Salt keeps the password from being guessed from a digest: the Fingerprint, or that of the whole Secret.
	Salt []byte
	// Given holds each URI that pods were given, in an entry of its own. The kubelet reads the entry at every
	// start. If all pods shared one, an old pod would restart with a new URI that may not work.
	Given map[string][]byte
}

// DatabaseIn returns what a Secret of DatabaseID holds, with a new salt if it has none.
func DatabaseIn(secret *corev1.Secret) Database {
	database := Database{URI: secret.Data[uriField], Salt: secret.Data[saltField], Given: maps.Clone(secret.Data)}
	maps.DeleteFunc(database.Given, func(name string, _ []byte) bool { return !strings.HasPrefix(name, uriEntry("")) })
	if len(database.Salt) == 0 {
		database.Salt = []byte(rand.Text())
	}
	return database
}

func uriEntry(fingerprint string) string { return uriField + "-" + fingerprint }

// Fingerprint changes with the URI, and tells nothing of it.
func (d Database) Fingerprint() string {
	mac := hmac.New(sha256.New, d.Salt)
	mac.Write(d.URI)
	return hex.EncodeToString(mac.Sum(nil)[:16])
}

// IsGivenTo reports whether an engine's pod has this very URI.
func (d Database) IsGivenTo(pod corev1.PodSpec) bool {
	return entryOf(pod) == uriEntry(d.Fingerprint())
}

// DiffersFrom reports whether a URI has another host, port or database. It is false if either is unknown.
func (d Database) DiffersFrom(uri []byte) bool {
	return len(uri) > 0 && len(d.URI) > 0 && locationOf(string(uri)) != locationOf(string(d.URI))
}

// LocationFrom returns the servers and the database that a pod in a namespace reaches, in a form that can be compared
// with those of other namespaces.
func (d Database) LocationFrom(namespace string) string {
	servers, database, _ := strings.Cut(locationOf(string(d.URI)), "/")
	var qualified []string
	for server := range strings.SplitSeq(servers, ",") {
		host, port, _ := net.SplitHostPort(server)
		host, _, _ = strings.Cut(host+".", ".svc.")
		host = strings.TrimRight(host, ".")
		if !strings.ContainsAny(host, ".:") {
			host += "." + namespace
		}
		qualified = append(qualified, net.JoinHostPort(host, port))
	}
	slices.Sort(qualified)
	return strings.Join(qualified, ",") + "/" + database
}

// DiffersFromPod is DiffersFrom for the URI that an engine's pod was given.
func (d Database) DiffersFromPod(pod corev1.PodSpec) bool {
	return d.DiffersFrom(d.Given[entryOf(pod)])
}

func entryOf(pod corev1.PodSpec) string {
	for _, container := range pod.Containers {
		for _, variable := range container.Env {
			if from := variable.ValueFrom; variable.Name == uriVariable && from != nil && from.SecretKeyRef != nil {
				return from.SecretKeyRef.Key
			}
		}
	}
	return ""
}

var (
	uriParts   = regexp.MustCompile(`^postgres(?:ql)?://(?:([^:/?]*)[^/]*@)?([^/?]*)/?([^?]*)`)
	uriSetting = regexp.MustCompile(`(\w+)\s*=\s*('(?:\\.|[^'\\])*'|[^\s&]*)`)
)

// settingsOf returns the settings of a URI, or of libpq's key=value form.
// pgx's parser would open the files that a URI names, in the operator's pod.
func settingsOf(uri string) map[string]string {
	settings := map[string]string{}
	if parts := uriParts.FindStringSubmatch(uri); parts != nil {
		settings["user"], settings["host"], settings["dbname"] = parts[1], parts[2], parts[3]
		uri = uri[len(parts[0]):]
	}
	for _, setting := range uriSetting.FindAllStringSubmatch(uri, -1) {
		settings[setting[1]] = strings.Trim(setting[2], "'")
	}
	return settings
}

// DeclinesPrivateCA reports whether the URI says that TLS is optional, or that the system's CAs are to verify it.
func (d Database) DeclinesPrivateCA() bool {
	settings := settingsOf(string(d.URI))
	return slices.Contains([]string{"disable", "allow", "prefer"}, settings["sslmode"]) ||
		settings["sslrootcert"] == "system"
}

// locationOf returns the servers and the database of a URI, however they are spelt.
func locationOf(uri string) string {
	settings := settingsOf(uri)
	servers, ports := strings.Split(strings.ToLower(settings["host"]), ","), strings.Split(settings["port"], ",")
	for i, server := range servers {
		host, port, _ := net.SplitHostPort(server) // both are empty if it has no port
		host = cmp.Or(host, strings.Trim(server, "[]"))
		port = cmp.Or(ports[min(i, len(ports)-1)], port, "5432")
		servers[i] = net.JoinHostPort(host, port)
	}
	slices.Sort(servers)
	return strings.Join(servers, ",") + "/" + cmp.Or(settings["database"], settings["dbname"], settings["user"])
}

// DatabaseSecret builds the Secret from which the pods take the URI.
func DatabaseSecret(crew *v1alpha1.CrewMemory, database Database) *coreapply.SecretApplyConfiguration {
	data := map[string][]byte{
		uriField:                         database.URI,
		saltField:                        database.Salt,
		uriEntry(database.Fingerprint()): database.URI,
	}
	return ownedSecret(DatabaseID(crew), data).WithData(database.Given)
}
