package commands

import (
	"errors"
	"time"

	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/filter"
)

// ParsePastTime takes an age, or a date or time that has passed. A time with no zone is in UTC.
func ParsePastTime(value string) (time.Time, error) {
	now := time.Now()
	if parsed, ok := filter.ParseTimestamp(value); ok && parsed.Before(now) {
		return parsed, nil
	}
	if age, err := auth.ParseDuration(value); err == nil && time.Duration(age) >= time.Second {
		return now.Add(-time.Duration(age)), nil
	}
	return time.Time{}, errors.New("it must be an age such as 30d or 12h, " +
		"or a past date or time such as 2026-03-01 or 2026-03-01T09:30:00Z")
}
