package cli

import (
	"errors"

	"github.com/spf13/pflag"
)

// nonEmpty refuses an empty value for a flag. That is most likely a shell variable that was not set,
// and must neither widen a selection nor stand for the default.
func nonEmpty(set func(value string) error) func(string) error {
	return func(value string) error {
		if value == "" {
			return errors.New("it must not be empty")
		}
		return set(value)
	}
}

// addNonEmptyFlag adds a string flag that may be left out, but not given empty.
func addNonEmptyFlag(flags *pflag.FlagSet, target *string, name, usage string) {
	flags.Func(name, usage, nonEmpty(func(value string) error {
		*target = value
		return nil
	}))
}
