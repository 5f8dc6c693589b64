package scrub

// Checkpointer moves a store's log into its file, and wipes stale copies of rows on the way. Every changed page
// passes through the log, so the log says which pages to look at. No other checkpoint may run on the store.
//
// The zero value is ready to use. Keep it while the store is closed, as it remembers pages that it failed to wipe.
type Checkpointer struct {
	unwiped []uint32
}

// Checkpoint reports whether it emptied the log, which it cannot do while a reader needs it.
// The log may have been emptied even if there is an error.
func (k *Checkpointer) Checkpoint(c Conn, logPath string) (emptied bool, err error) {
	pages, err := appendSuspectPages(k.unwiped, logPath)
	if err != nil {
		return false, err
	}
	k.unwiped = pages
	// Carry on if the wipe fails. If it lacked room, emptying the log may make some for the next try.
	wipeErr := k.wipe(c)
	var isBusy bool
	err = c.Get([]any{&isBusy, new(int), new(int)}, `PRAGMA wal_checkpoint(TRUNCATE)`)
	if err != nil || isBusy {
		return false, err
	}
	return true, wipeErr
}

func (k *Checkpointer) wipe(c Conn) error {
	if len(k.unwiped) == 0 {
		return nil
	}
	if err := c.Write(func() error { return wipePages(c, k.unwiped) }); err != nil {
		return err
	}
	k.unwiped = nil
	return nil
}
