package index

import (
	"maps"
	"slices"
	"strings"

	"crewmemory.dev/warm-operator/engine/filter"
	"crewmemory.dev/warm-operator/engine/record"
)

// Parent names a place among the paths that documents have under a metadata key. A path is a string of segments
// between slashes. Empty segments do not count, so "/a/b", "a/b/" and "a//b" are one path.
type Parent struct{ Key, Path string }

// childFootprint covers a child's place in the set and in the sorted list.
const childFootprint = 64

// A childFinder finds the distinct segments that follow a parent in the paths of the selected rows.
type childFinder struct {
	*summariser
	field *field
	// parent has a slash after each segment, and no other.
	parent string
	found  map[string]struct{}
}

func (s *summariser) children(parent Parent) []string {
	c := childFinder{s, s.metadata.fields[parent.Key], segmentsOf(parent.Path), map[string]struct{}{}}
	if c.field == nil || len(c.parent) > record.MaxMetadataBytes {
		return nil
	}
	// Paths that no selected row has cannot be skipped. Once they outnumber those rows, the rows are the shorter way.
	if !c.skipThroughPaths(size(s.selected)) {
		c.visitRows()
	}
	return slices.Sorted(maps.Keys(c.found))
}

func segmentsOf(path string) string {
	var segments strings.Builder
	for segment := range strings.SplitSeq(path, "/") {
		if segment != "" {
			segments.WriteString(segment)
			segments.WriteByte('/')
		}
	}
	return segments.String()
}

// skipThroughPaths goes through the field's sorted values, and jumps over those that can add no child.
// It reports whether it finished, which it does not if it meets more than maxMisses that add none.
func (c *childFinder) skipThroughPaths(maxMisses int) bool {
	from := filter.AboveTimestamps
	if c.parent == "" {
		from = filter.FirstTimestamp // it has no slash, so it can be a child only of the root
	}
	for visited := 0; from < filter.FirstUnordered; {
		at := from
		from = filter.FirstUnordered
		for t := range c.metadata.ascend(&c.field.values, at, filter.FirstUnordered) {
			if misses := visited - len(c.found); misses > maxMisses || !c.step() {
				return false
			}
			visited++
			if next := c.visitPath(t); next != "" {
				from = next
				break
			}
		}
	}
	return true
}

// visitPath returns the value to jump to, or nothing to go on to the next.
func (c *childFinder) visitPath(t *term) (next filter.Value) {
	path, _ := t.value.Text()
	at, missing := c.follow(path)
	if missing != "" {
		return nextBranch(path, at, missing)
	}
	child, _, isDeeper := strings.Cut(path[at:], "/")
	if _, isFound := c.found[child]; !isFound {
		if child == "" || !c.metadata.postingsOf(t).intersects(c.selected) {
			return ""
		}
		c.add(child)
	}
	// A path that ends with its child skips nothing, because "a-b" sorts between "a" and "a/b".
	if !isDeeper {
		return ""
	}
	return abovePrefix(path[:at+len(child)+1])
}

// follow returns where a path goes on after the parent. If it leaves the parent instead, follow returns where,
// and the segment that should be there, with its slash.
func (c *childFinder) follow(path string) (at int, missing string) {
	rest := strings.TrimLeft(path, "/")
	for segment := range strings.SplitAfterSeq(c.parent, "/") {
		after, isThere := strings.CutPrefix(rest, segment)
		if !isThere {
			return len(path) - len(rest), segment
		}
		rest = strings.TrimLeft(after, "/")
	}
	return len(path) - len(rest), ""
}

// nextBranch returns the first value above a path that could be below the parent. Such a value shares the path's
// start and goes on with the missing segment or another slash, or it is beyond all that have that start.
func nextBranch(path string, at int, missing string) filter.Value {
	start, rest := path[:at], path[at:]
	for _, branch := range []string{min(missing, "/"), max(missing, "/")} {
		if branch > rest {
			return filter.TextPlace(start + branch)
		}
	}
	return abovePrefix(start)
}

// abovePrefix returns the first value above all paths with a prefix, which is empty or ends with a slash.
func abovePrefix(prefix string) filter.Value {
	if prefix == "" {
		return filter.FirstUnordered
	}
	return filter.TextPlace(prefix[:len(prefix)-1] + string('/'+1))
}

func (c *childFinder) visitRows() {
	for r := range c.rows.in(c.selected) {
		if !c.step() {
			return
		}
		value, _ := c.metadata.valueIn(r, c.field)
		path, _ := value.Text()
		at, missing := c.follow(path)
		child, _, _ := strings.Cut(path[at:], "/")
		if _, isFound := c.found[child]; !isFound && missing == "" && child != "" {
			c.add(child)
		}
	}
}

// add copies the child, which would otherwise keep the whole of its path alive.
func (c *childFinder) add(child string) {
	c.found[strings.Clone(child)] = struct{}{}
	c.bytes += childFootprint + allocation(len(child))
}
