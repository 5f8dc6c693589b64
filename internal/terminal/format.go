package terminal

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// FormatBytes writes a size in Kubernetes' units, to one decimal place.
func FormatBytes(bytes int64) string {
	size := float64(bytes)
	units := []string{"B", "Ki", "Mi", "Gi", "Ti", "Pi"}
	for size >= 1024 && len(units) > 1 {
		size /= 1024
		units = units[1:]
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", size), ".0") + units[0]
}

// FormatCount writes a number in decimal.
func FormatCount[T int | int32 | int64](count T) string { return strconv.FormatInt(int64(count), 10) }

// FormatRecords writes "1 record" or "2 records".
func FormatRecords[T int | int64](count T) string { return FormatPlural(count, "record", "records") }

// FormatPlural writes a count, and then the form of a noun that goes with it.
func FormatPlural[T int | int64](count T, one, many string) string {
	if count == 1 {
		return "1 " + one
	}
	return fmt.Sprintf("%d %s", count, many)
}

// FormatTime writes a time in UTC, to the second.
func FormatTime(t time.Time) string { return t.UTC().Format(time.RFC3339) }

// ExcerptLength is the most characters that Truncate returns.
const ExcerptLength = 72

// Truncate returns the beginning of a text, on one line.
func Truncate(text string) string {
	runes := []rune(strings.Join(strings.Fields(text), " "))
	if len(runes) > ExcerptLength {
		return string(runes[:ExcerptLength-1]) + "…"
	}
	return string(runes)
}
