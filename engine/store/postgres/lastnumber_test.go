package postgres

import (
	"testing"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

func TestAnErasureWithNoServerKeepsTheLastNumberInASchemaOfVersion020(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	put(t, open(t, d), document("a", ""), document("b", ""))
	exec(t, d, `DROP TABLE warm.warm_last_numbers`)
	exec(t, d, `CREATE TABLE warm.last_numbers (of_another_program text)`)

	eraser := connect(t, d.config.URL, d.config.Schema)
	must(t, eraser.Find(t.Context()))
	must(t, eraser.Delete(t.Context(), "a", ""))

	result, err := open(t, d).Commit(t.Context(), store.Batch{Inserts: []record.Record{document("c", "")}})
	must(t, err)
	if result.Numbers[0] != 3 {
		t.Errorf("got the number %d", result.Numbers[0])
	}
}
