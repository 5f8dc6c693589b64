package record

import (
	"errors"
	"fmt"
)

// The classes of error, for errors.Is. A message in one of these classes is shown to
// the tenant, so it must hold no stored text.
var (
	// ErrInvalid means that a value in the request is refused.
	ErrInvalid = errors.New("invalid request")
	// ErrQuota means that a write would take the tenant past its quota.
	ErrQuota = errors.New("quota exceeded")
	// ErrIncompatible means that a store is sound, but has another dimension, model or format.
	ErrIncompatible = errors.New("incompatible store")
	// ErrDamaged means that a store does not hold what was written to it.
	ErrDamaged = errors.New("damaged store")
)

type invalidError string

func (e invalidError) Error() string { return string(e) }
func (e invalidError) Unwrap() error { return ErrInvalid }

// Invalidf returns an ErrInvalid whose message is just the formatted text.
func Invalidf(format string, args ...any) error {
	return invalidError(fmt.Sprintf(format, args...))
}
