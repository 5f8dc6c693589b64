package crewlayout

import "strings"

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
