package httpapi

import (
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/httpapi/problem"
)

// An authenticator finds the key that a request carries.
type authenticator struct {
	keys          *auth.Keyring
	noAuth        bool
	publicMetrics bool
}

func newAuthenticator(config Config) authenticator {
	return authenticator{keys: config.Keys, noAuth: config.NoAuth, publicMetrics: config.PublicMetrics}
}

// isPublic reports whether a route with this scope needs no key.
func (a authenticator) isPublic(scope auth.Scope) bool {
	return scope == public || (scope == auth.Metrics && a.publicMetrics)
}

// authenticate uses the keys that are in force now, so a long request can call it again to notice a revocation.
func (a authenticator) authenticate(r *http.Request) (auth.Key, error) {
	if a.noAuth {
		if mayComeFromWebPage(r) {
			return auth.Key{}, problem.Forbidden("under --no-auth, a request must be for localhost and have no Origin")
		}
		return auth.Master(), nil
	}
	if token, found := bearerToken(r.Header); found {
		if key, isValid := a.keys.Authenticate(token, time.Now()); isValid {
			return key, nil
		}
	}
	const detail = "send one valid API key, as Authorization: Bearer KEY"
	return auth.Key{}, problem.New(http.StatusUnauthorized, "unauthorized", detail)
}

func bearerToken(header http.Header) (token string, found bool) {
	values := header.Values("Authorization")
	if len(values) != 1 {
		return "", false
	}
	scheme, token, _ := strings.Cut(values[0], " ")
	return strings.TrimSpace(token), strings.EqualFold(scheme, "Bearer")
}

// mayComeFromWebPage matters because a page in the user's browser can reach loopback, directly or by DNS rebinding.
func mayComeFromWebPage(r *http.Request) bool {
	host := (&url.URL{Host: r.Host}).Hostname()
	isLoopback := strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
	return r.Header.Get("Origin") != "" || !isLoopback
}
