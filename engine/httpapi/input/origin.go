package input

import (
	"net/url"
	"regexp"
	"unicode/utf8"

	"crewmemory.dev/warm-operator/engine/httpapi/problem"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/wire"
)

// No error in this file quotes a header's value, which may be an end user's name.

var (
	idPattern     = regexp.MustCompile(`^[!-~]{1,128}$`)
	digestPattern = regexp.MustCompile(`^[0-9a-f]{32}$`)
)

// IsID reports whether a client may choose a value as a run's id, or as an Idempotency-Key.
func IsID(value string) bool { return idPattern.MatchString(value) }

// CheckRunID checks that a value can be a run's id. The name is for the error.
func CheckRunID(name, id string) error {
	if !IsID(id) {
		return problem.Invalid("%s must be 1 to 128 visible ASCII characters", name)
	}
	return nil
}

// CheckUserDigest checks that a value has the form of a record.UserDigest. The name is for the error.
func CheckUserDigest(name, digest string) error {
	if !digestPattern.MatchString(digest) {
		return problem.Invalid("%s must be 32 lower-case hex digits", name)
	}
	return nil
}

// Caller returns whom the client says it acts for, or "".
func (p Params) Caller() (string, error) {
	caller, _, err := p.label(wire.CallerHeader)
	return caller, err
}

// Origin returns what the headers say of a write. It has no time and no key.
func (p Params) Origin() (store.Origin, error) {
	run, err := p.run()
	if err != nil {
		return store.Origin{}, err
	}
	switch mode, isSet, err := p.header(wire.HistoryHeader); {
	case !isSet:
		return store.Origin{Run: run, History: store.EraseOld}, err
	case mode == wire.HistoryKeep:
		return store.Origin{Run: run, History: store.KeepOld}, nil
	case mode == wire.HistorySkip:
		return store.Origin{Run: run, History: store.SkipRevert}, nil
	}
	const detail = "%s must be %q or %q"
	return store.Origin{}, problem.Invalid(detail, wire.HistoryHeader, wire.HistoryKeep, wire.HistorySkip)
}

func (p Params) run() (run store.RunLabel, err error) {
	var hasID bool
	if run.ID, hasID, err = p.header(wire.RunHeader); err != nil {
		return run, err
	}
	if !hasID {
		for _, name := range []string{wire.RunNameHeader, wire.RunUserHeader, wire.RunUserDigestHeader} {
			if len(p.request.Header[name]) > 0 {
				return run, problem.Invalid("%s describes a run, so it needs %s", name, wire.RunHeader)
			}
		}
		return run, nil
	}
	if err := CheckRunID(wire.RunHeader, run.ID); err != nil {
		return run, err
	}
	if run.Name, _, err = p.label(wire.RunNameHeader); err != nil {
		return run, err
	}
	run.User, run.UserDigest, err = p.user()
	return run, err
}

// user returns no digest if the run has no user. The empty string is a name.
func (p Params) user() (name, digest string, err error) {
	name, hasName, err := p.label(wire.RunUserHeader)
	if err != nil {
		return "", "", err
	}
	digest, hasDigest, err := p.header(wire.RunUserDigestHeader)
	switch {
	case hasDigest:
		err = CheckUserDigest(wire.RunUserDigestHeader, digest)
	case hasName:
		digest = record.UserDigest(name)
	}
	return name, digest, err
}

// label decodes a header that holds any text.
func (p Params) label(name string) (text string, isSet bool, err error) {
	encoded, isSet, err := p.header(name)
	if !isSet {
		return "", false, err
	}
	text, err = url.PathUnescape(encoded)
	if err != nil || !utf8.ValidString(text) {
		return "", false, problem.Invalid("%s must be percent-encoded UTF-8", name)
	}
	if len(text) > wire.MaxLabelBytes {
		return "", false, problem.Invalid("%s has %d bytes; the limit is %d", name, len(text), wire.MaxLabelBytes)
	}
	return text, true, nil
}

// header takes a name in canonical form.
func (p Params) header(name string) (value string, isSet bool, err error) {
	switch values := p.request.Header[name]; len(values) {
	case 0:
		return "", false, nil
	case 1:
		return values[0], true, nil
	}
	return "", false, problem.Invalid("send %s only once", name)
}
