package crewlayout

import (
	"crypto/sha1" //nolint:gosec // the layout uses it to name keys, and not for security
	"encoding/hex"
	"strings"
)

// Scope is a memory's place in a hierarchy, as the segments of its path. The root has none.
type Scope []string

// ParseScope splits a path at its slashes, and drops empty segments.
// Invalid UTF-8 becomes U+FFFD, as it does when the Python package stores a scope.
func ParseScope(path string) Scope {
	valid := string([]rune(path))
	return strings.FieldsFunc(valid, func(r rune) bool { return r == '/' })
}

// String returns the path as it is stored, with a leading slash and no trailing one.
func (s Scope) String() string { return "/" + strings.Join(s, "/") }

// IsRoot reports whether every other scope is below this one.
func (s Scope) IsRoot() bool { return len(s) == 0 }

// MarkerKey is the metadata key that is true in every memory in or below this scope. The root's is not stored.
func (s Scope) MarkerKey() string {
	hash := sha1.Sum([]byte(s.String())) //nolint:gosec // as above
	return "crew_s_" + hex.EncodeToString(hash[:10])
}
