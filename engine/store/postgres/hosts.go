package postgres

import (
	"cmp"
	"context"
	"math/rand/v2"
	"net"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"
)

// arrangeHosts applies the options to pgx's list of attempts. Each host has one, or two if TLS is optional.
func arrangeHosts(config *pgconn.Config, o options) error {
	first := &pgconn.FallbackConfig{Host: config.Host, Port: config.Port, TLSConfig: config.TLSConfig}
	attempts := append([]*pgconn.FallbackConfig{first}, config.Fallbacks...)
	for i, attempt := range attempts {
		network, _ := pgconn.NetworkAddress(attempt.Host, attempt.Port)
		switch {
		case network == "unix" && o.needsPeerUser:
			return optionError("requirepeer", "is not supported; remove it")
		case network == "unix" && o.addresses != nil:
			return optionError("hostaddr", "does not go with a Unix socket")
		case o.addresses != nil:
			// The certificate is still checked against the host's name, which is in TLSConfig.
			attempt.Host = cmp.Or(o.addresses[i*len(o.addresses)/len(attempts)], attempt.Host)
		}
		if attempt.TLSConfig != nil {
			attempt.TLSConfig.MinVersion, attempt.TLSConfig.MaxVersion = o.minTLS, o.maxTLS
			attempt.TLSConfig.RootCAs = cmp.Or(o.roots, attempt.TLSConfig.RootCAs)
		}
	}
	if o.isShuffled {
		shuffleHosts(attempts)
		config.LookupFunc = lookUpShuffled
	}
	config.Host, config.Port, config.TLSConfig = attempts[0].Host, attempts[0].Port, attempts[0].TLSConfig
	config.Fallbacks = attempts[1:]
	return nil
}

// shuffleHosts keeps the order of each host's own attempts, so that TLS is still preferred.
func shuffleHosts(attempts []*pgconn.FallbackConfig) {
	serverOf := func(attempt *pgconn.FallbackConfig) string {
		_, address := pgconn.NetworkAddress(attempt.Host, attempt.Port)
		return address
	}
	ranks := map[string]int{}
	for _, attempt := range attempts {
		ranks[serverOf(attempt)] = rand.Int() //nolint:gosec // the order is no secret
	}
	slices.SortStableFunc(attempts, func(a, b *pgconn.FallbackConfig) int {
		return cmp.Compare(ranks[serverOf(a)], ranks[serverOf(b)])
	})
}

func lookUpShuffled(ctx context.Context, host string) ([]string, error) {
	found, err := net.DefaultResolver.LookupHost(ctx, host)
	rand.Shuffle(len(found), func(i, j int) { found[i], found[j] = found[j], found[i] })
	return found, err
}
