package keyword

// changeWords are English words with which a text says that something is no longer as it was.
// The capitals keep "now" from being dropped as a stop word.
var changeWords = ParseQuery(`
	actually again anymore became bought cancelled changed closed corrected cut delayed deprecated dropped extended
	fixed increased instead joined left longer lowered migrated moved new NOW postponed promoted pushed quit raised
	reduced relocated renamed replaced rescheduled resolved resumed revised shortened sold started stopped switched
	took updated upgraded went`)

// TellsOfChange reports whether a slot's text has a word such as "now", "moved" or "correction".
func (x *Index) TellsOfChange(slot uint32) bool {
	if x.entryAt(slot) == nil {
		return false
	}
	for _, t := range changeWords.terms {
		if list := x.lists[t.term]; list != nil {
			if c := x.cursor(list); c.seek(x.entryOf[slot]-1).forms()&t.forms != 0 {
				return true
			}
		}
	}
	return false
}
