package scrub

// Checkpointer moves a store's log into its file, and wipes stale copies of rows on the way. Every changed page
// passes through the log, so the log says which pages to look at. No other checkpoint may run on the store.
//
// The zero value is ready to use. Keep it while the store is closed, as it remembers pages that it failed to wipe.
type Checkpointer struct {
	unwiped []uint32
	// suspectsAll means that a log has gone without being read.
	suspectsAll bool
}

// SuspectAll is for a store whose fold was cut short. The next checkpoint looks at every page.
func (k *Checkpointer) SuspectAll() { k.suspectsAll = true }

// Checkpoint reports whether it emptied the log, which it cannot do while a reader needs it.
// It adds at most about room bytes to the log. The log may have been emptied even if there is an error.
func (k *Checkpointer) Checkpoint(c Conn, logPath string, room int64) (emptied bool, err error) {
	if err := k.findSuspects(c, logPath); err != nil {
		return false, err
	}
	for {
		// Carry on if the wipe fails. If it lacked room, emptying the log may make some for the next try.
		wipeErr := k.wipe(c, max(1, room/frameBytes))
		var isBusy bool
		err = c.Get([]any{&isBusy, new(int), new(int)}, `PRAGMA wal_checkpoint(TRUNCATE)`)
		if err != nil || isBusy {
			return false, err
		}
		if wipeErr != nil || len(k.unwiped) == 0 {
			return true, wipeErr
		}
	}
}

func (k *Checkpointer) findSuspects(c Conn, logPath string) error {
	if k.suspectsAll {
		var count uint32
		if err := c.Get([]any{&count}, `PRAGMA page_count`); err != nil {
			return err
		}
		for page := range count {
			k.unwiped = append(k.unwiped, page+1)
		}
		k.suspectsAll = false
	}
	return k.readLog(logPath)
}

func (k *Checkpointer) readLog(path string) error {
	pages, err := appendSuspectPages(k.unwiped, path)
	if err == nil {
		k.unwiped = pages
	}
	return err
}

func (k *Checkpointer) wipe(c Conn, limit int64) error {
	pages := k.unwiped[:min(limit, int64(len(k.unwiped)))]
	if len(pages) == 0 {
		return nil
	}
	if err := c.Write(func() error { return wipePages(c, pages) }); err != nil {
		return err
	}
	k.unwiped = append([]uint32(nil), k.unwiped[len(pages):]...)
	return nil
}

// Fold empties the log of a store that no connection has open, even if the volume has no byte free.
// The next Checkpoint wipes its pages.
func (k *Checkpointer) Fold(files Files) error {
	if err := FinishFold(files); err != nil {
		return err
	}
	if err := k.readLog(files.Log); err != nil {
		return err
	}
	if err := beginFold(files); err != nil {
		return err
	}
	return FinishFold(files)
}
