package crewlayout

import (
	"maps"
	"slices"
)

// ScopeTree counts the memories in a scope and in the scopes below it.
type ScopeTree struct {
	Scope string `json:"scope"`
	// Name is the last segment of Scope. It is empty at the top of the tree.
	Name string `json:"-"`
	// Records counts the memories in and below the scope, and Own only those in it.
	Records int `json:"records"`
	Own     int `json:"own"`
	// Children are sorted by name.
	Children []ScopeTree `json:"children,omitempty"`
}

// BuildTree arranges counts, whose keys are the paths of scopes in and below top.
// The tree has at most depth levels below top, or all of them if depth is 0.
func BuildTree(top Scope, counts map[string]int, depth int) ScopeTree {
	tree := ScopeTree{Scope: top.String()}
	countsByChild := map[string]map[string]int{}
	for path, count := range counts {
		tree.Records += count
		scope := ParseScope(path)
		if len(scope) <= len(top) {
			tree.Own += count
			continue
		}
		name := scope[len(top)]
		if countsByChild[name] == nil {
			countsByChild[name] = map[string]int{}
		}
		countsByChild[name][path] = count
	}
	for _, name := range slices.Sorted(maps.Keys(countsByChild)) {
		child := BuildTree(append(slices.Clip(top), name), countsByChild[name], depth-1)
		child.Name = name
		if depth == 1 {
			child.Children = nil
		}
		tree.Children = append(tree.Children, child)
	}
	return tree
}
