package index

import (
	"crewmemory.dev/warm-operator/engine/filter"
	"crewmemory.dev/warm-operator/engine/keyword"
	"crewmemory.dev/warm-operator/engine/nearest"
	"crewmemory.dev/warm-operator/engine/rank"
)

// This file gives the most memory that each kind of query takes while it runs, so that a request can reserve that
// first. A query of documents takes SelectionBytes as well. A test holds the figures to the measured heap.

// perResult is an item in a list of the best few, while the list is growing, and the Ref that is made of it.
const perResult = 160

// SelectionBytes is the most memory that finding the selected documents takes.
func (d *Documents) SelectionBytes(selection Selection) int64 {
	// A span is at its largest as an array with room to double. Each level of a filter holds the rows that it
	// was given and those that it has found, and the innermost makes one more bitmap.
	const perSpan, perSlot, perBitmap, bitmapsPerLevel, perValue = 16 << 10, 4, 256, 2, 256
	slots := int64(d.vectors.Slots())
	shape := filter.ShapeOf(selection.Filter)
	bitmaps := int64(bitmapsPerLevel*shape.Depth + 1)
	bitmap := perBitmap + min(perSlot*slots, (slots/spanSlots+1)*perSpan)
	return bitmaps*bitmap + perValue*int64(shape.Values)
}

// SearchBytes is the most memory that a Search for k documents takes.
func (d *Documents) SearchBytes(k int) int64 {
	return nearest.SearchBytes(d.vectors.Slots(), d.vectors.Dimension()) + perResult*int64(min(k, d.Len()))
}

// SearchWordsBytes is the most memory that SearchWords takes, apart from its query.
func (d *Documents) SearchWordsBytes(k int) int64 {
	return keyword.ScoreBytes(d.vectors.Slots()) + perResult*int64(min(k, d.Len()))
}

// RecallBytes is the most memory that a Recall of k documents takes, apart from its query.
func (d *Documents) RecallBytes(k int) int64 {
	const lists, perCandidate = 3, 384
	depth := max(k, rank.Depth)
	forVectors := min(keptVectors, d.Len()) * 4 * d.vectors.Dimension()
	forCandidates := min(lists*depth, d.Len()) * perCandidate
	forNeighbours := 4 * d.Len()
	return d.SearchBytes(depth) + d.SearchWordsBytes(depth) + int64(forVectors+forCandidates+forNeighbours)
}

// ListBytes is the most memory that List takes.
func (d *Documents) ListBytes(listing Listing) int64 {
	return perResult * int64(min(min(listing.Offset, skipStep(d.Len()))+listing.Limit, d.Len()))
}

// RankBytes is the most memory that Rank takes, apart from its query.
func (n *Notes) RankBytes(listing NoteListing) int64 {
	const perSkipped = 40
	forPage := perSkipped*min(listing.Offset, n.Len()) + perResult*min(listing.Limit, n.Len())
	return keyword.ScoreBytes(len(n.rows)) + int64(forPage)
}
