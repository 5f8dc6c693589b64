package cli

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"crewmemory.dev/warm-operator/engine/filter"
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

// parsePastTime takes an age, or a date or time that has passed.
func parsePastTime(value string) (time.Time, error) {
	parsed, isTimestamp := filter.ParseTimestamp(value)
	if !isTimestamp {
		parsed = time.Now().Add(-parseAge(value))
	}
	if !parsed.Before(time.Now().Add(-time.Second)) {
		return parsed, errors.New("it must be an age such as 30d or 12h, or a past date such as 2026-03-01")
	}
	return parsed, nil
}

// parseAge takes a duration or a number of days, and returns 0 for anything else.
func parseAge(value string) time.Duration {
	if number, isInDays := strings.CutSuffix(value, "d"); isInDays {
		days, err := strconv.ParseUint(number, 10, 16)
		if err != nil {
			return 0
		}
		value = fmt.Sprintf("%dh", 24*days)
	}
	parsed, _ := time.ParseDuration(value)
	return parsed
}
