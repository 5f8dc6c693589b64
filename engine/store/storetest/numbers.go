package storetest

// renew erases the store, runs meanwhile, and makes another.
func (f *fixture) renew(meanwhile func()) {
	f.must(f.store.Close())
	f.must(f.backend.Delete(f.Context(), "acme", ""))
	f.equal(0, len(f.tenants()))
	meanwhile()
	f.store = f.open("acme")
}

func numbersGoOnAfterAnErasure(f fixture) {
	f.put(document("a", ""), document("b", ""))
	f.renew(func() {})
	f.renew(func() {})
	f.equal(int64(3), f.nextNumber("a"))

	const farAhead = 1 << 50
	_, err := f.publish(true, numbered(farAhead, "a", ""))
	f.must(err)
	given := f.nextNumber("b")
	f.renew(func() {
		_, err := f.draft(numbered(1, "a", "")).Publish(f.Context(), false)
		f.must(err)
	})
	f.equal(given+1, f.nextNumber("b"))

	f.store = f.open("new")
	f.equal(int64(1), f.nextNumber("a"))
}

func numbersSkipAheadAfterALoss(f fixture) {
	f.put(document("a", ""))
	f.renew(func() {
		f.must(f.backend.MarkLost(f.Context(), "acme"))
		f.equal(0, len(f.tenants()))
	})
	given := f.nextNumber("a")
	f.equal(true, given > 1e9)
	f.renew(func() {})
	f.equal(given+1, f.nextNumber("a"))
}
