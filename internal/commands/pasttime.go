package commands

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"crewmemory.dev/warm-operator/engine/filter"
)

// ParsePastTime takes an age, or a date or time that has passed. A time with no zone is in UTC.
func ParsePastTime(value string) (time.Time, error) {
	now := time.Now()
	if parsed, ok := filter.ParseTimestamp(value); ok && parsed.Before(now) {
		return parsed, nil
	}
	if age := parseAge(value); age >= time.Second {
		return now.Add(-age), nil
	}
	return time.Time{}, errors.New("it must be an age such as 30d or 12h, " +
		"or a past date or time such as 2026-03-01 or 2026-03-01T09:30:00Z")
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
