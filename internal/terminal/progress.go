package terminal

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"
)

const (
	barInterval = 100 * time.Millisecond
	// A transfer that ends within lineInterval leaves no line in a log.
	lineInterval = 5 * time.Second
)

// Progress shows how far a transfer has come: as a bar on a terminal, and otherwise as a line now and then.
// It is safe for concurrent use, because an HTTP request may still read its body after it has failed.
type Progress struct {
	out   io.Writer
	label string
	// columns is the terminal's width, or 0 for plain lines.
	columns int
	now     func() time.Time

	mutex            sync.Mutex
	done, total      int64
	shownAt          time.Time
	isDrawn, isEnded bool
}

// NewProgress returns a Progress, which must be ended. The total may be an estimate.
func NewProgress(out io.Writer, label string, total int64) *Progress {
	p := &Progress{out: out, label: Escape(label), total: total, now: time.Now, shownAt: time.Now()}
	if Is(out) && os.Getenv("TERM") != "dumb" {
		p.columns = width(out.(*os.File))
		p.show()
	}
	return p
}

func width(terminal *os.File) int {
	columns, _, err := term.GetSize(int(terminal.Fd()))
	if err != nil || columns <= 0 {
		return 80
	}
	return columns
}

// Write counts bytes as done.
func (p *Progress) Write(data []byte) (int, error) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.advance(p.done + int64(len(data)))
	return len(data), nil
}

// Set says how many bytes are done.
func (p *Progress) Set(done int64) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.advance(done)
}

// End clears the bar, to make way for the result.
func (p *Progress) End() {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.isDrawn {
		fmt.Fprintf(p.out, "\r%*s\r", p.columns-1, "")
	}
	p.isDrawn = false
	p.isEnded = true
}

func (p *Progress) advance(done int64) {
	p.done = done
	interval := lineInterval
	if p.columns > 0 {
		interval = barInterval
	}
	if !p.isEnded && p.now().Sub(p.shownAt) >= interval {
		p.show()
	}
}

func (p *Progress) show() {
	p.shownAt = p.now()
	total := max(p.total, p.done, 1)
	fraction := max(0, float64(p.done)/float64(total))
	figures := fmt.Sprintf("%3d%% %s/%s", int(100*fraction), FormatBytes(p.done), FormatBytes(total))
	if p.columns == 0 {
		fmt.Fprintf(p.out, "%s: %s\n", p.label, strings.TrimSpace(figures))
		return
	}
	const maxBarWidth = 40
	const maxOtherWidth = len(" [] 100% 1023.9Mi/1023.9Mi ")
	line := p.label + " " + figures
	if barWidth := min(maxBarWidth, p.columns-len(p.label)-maxOtherWidth); barWidth >= 5 {
		bar := strings.Repeat("=", int(fraction*float64(barWidth)))
		line = fmt.Sprintf("%s [%-*s] %s", p.label, barWidth, bar, figures)
	}
	// A line that filled the last column could wrap, and then could not be drawn over.
	fmt.Fprintf(p.out, "\r%-*.*s", p.columns-1, p.columns-1, line)
	p.isDrawn = true
}
