package spool

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"crewmemory.dev/warm-operator/engine/archive"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/test/enginetest"
)

// newArea is on a disk that has this much free.
func newArea(dir string, free int64) (area *Area) {
	// The area's lock is held during the call.
	area = NewArea(dir, func(bytes int64) bool { return area.total+bytes <= free })
	return area
}

func waitForever(time.Duration) error { return nil }

func anyone(string) bool { return true }

func readAll(p *Pipe) (all []byte, writes int, _ error) {
	for {
		data, endsWrite, err := p.Next()
		if err != nil {
			return all, writes, err
		}
		all = append(all, data...)
		if endsWrite {
			writes++
		}
	}
}

func TestAWriterFinishesWithNoReaderAndLeavesNoFile(t *testing.T) {
	t.Parallel()
	dir, want := t.TempDir(), make([]byte, 1<<20)
	rand.Read(want)
	area := newArea(dir, 1<<30)
	p := area.NewPipe("a", waitForever)
	for _, part := range [][]byte{want[:1], want[1:100_000], want[100_000:]} {
		_, err := p.Write(part)
		enginetest.Must(t, err)
	}
	p.Finish()
	if names, err := os.ReadDir(dir); len(names) > 0 || err != nil || area.Bytes(anyone) < 1<<19 {
		t.Errorf("%d bytes are spooled in %v: %v", area.Bytes(anyone), names, err)
	}
	if got, writes, err := readAll(p); !bytes.Equal(got, want) || writes != 3 || !errors.Is(err, io.EOF) {
		t.Errorf("got %d bytes in %d writes: %v", len(got), writes, err)
	}
	if area.Bytes(anyone) != 0 {
		t.Errorf("%d bytes are left", area.Bytes(anyone))
	}
}

func TestWithTooLittleRoomAReaderThatGoesOnGetsEverything(t *testing.T) {
	t.Parallel()
	want := make([]byte, 1<<20)
	rand.Read(want)
	for name, area := range map[string]*Area{
		"little room":  newArea(t.TempDir(), 300<<10),
		"no directory": newArea(filepath.Join(t.TempDir(), "absent"), 1<<30),
	} {
		isFull := make(chan struct{}, 1)
		p := area.NewPipe("a", func(time.Duration) error {
			if area.Bytes(anyone) > 150<<10 {
				return errors.New("it has taken more than half of the room")
			}
			signal(isFull)
			return nil
		})
		go func() {
			_, _ = p.Write(want) // the reader gets any error
			p.Finish()
			signal(isFull)
		}()
		<-isFull
		if got, _, err := readAll(p); !bytes.Equal(got, want) || !errors.Is(err, io.EOF) {
			t.Errorf("%s: got %d bytes: %v", name, len(got), err)
		}
	}
}

func TestWithNoRoomAWriterWaitsOnlyAsLongAsItMay(t *testing.T) {
	t.Parallel()
	errTooLong := errors.New("too long")
	p := newArea(t.TempDir(), 0).NewPipe("a", func(time.Duration) error { return errTooLong })
	_, writeErr := p.Write(make([]byte, 1<<20))
	p.Finish()
	if _, _, err := readAll(p); !errors.Is(err, errTooLong) || !errors.Is(writeErr, errTooLong) {
		t.Errorf("the reader got %v, and the writer %v", err, writeErr)
	}
}

func TestAnEvictionFailsNoMorePipesThanItMust(t *testing.T) {
	t.Parallel()
	area := newArea(t.TempDir(), 1<<30)
	pipes := map[string]*Pipe{}
	for owner, size := range map[string]int{"small": 1 << 20, "large": 2 << 20, "spared": 3 << 20} {
		pipes[owner] = area.NewPipe(owner, waitForever)
		_, err := pipes[owner].Write(make([]byte, size))
		enginetest.Must(t, err)
		pipes[owner].Finish()
	}
	others := func(owner string) bool { return owner != "spared" }
	if area.Evict(others, 4<<20) || !area.Evict(others, 1) {
		t.Error("it must evict only what makes enough room")
	}
	for owner, want := range map[string]error{"small": io.EOF, "large": errEvicted, "spared": io.EOF} {
		if _, _, err := readAll(pipes[owner]); !errors.Is(err, want) {
			t.Errorf("%s got %v, want %v", owner, err, want)
		}
	}
}

func TestAnExportCanFailOnlyBetweenItsFrames(t *testing.T) {
	p := newArea(t.TempDir(), 1<<30).NewPipe("a", waitForever)
	go func() {
		defer p.Finish()
		file, err := archive.NewWriter(p, archive.Header{})
		for number := int64(1); number < 100 && err == nil; number++ {
			err = file.Write(record.Record{Number: number, Vector: make([]float32, 1536)})
		}
	}()
	pieces := 0
	for _, endsWrite, err := p.Next(); err == nil; _, endsWrite, err = p.Next() {
		pieces++
		if !endsWrite {
			t.Errorf("piece %d ends within a frame", pieces)
		}
	}
	if pieces < 10 {
		t.Errorf("got %d pieces", pieces)
	}
}
