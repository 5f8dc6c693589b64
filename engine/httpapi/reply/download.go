package reply

import (
	"net/http"
	"time"

	"crewmemory.dev/warm-operator/engine/httpapi/problem"
)

// Download is a reply that is sent as it is written. It may take any time, as long as the client keeps reading.
type Download struct {
	response  http.ResponseWriter
	timeout   time.Duration
	isStarted bool
}

// SetContentType must come before the first Write.
func (d *Download) SetContentType(mediaType string) {
	d.response.Header().Set("Content-Type", mediaType)
}

// IsStarted reports whether Write has been called.
func (d *Download) IsStarted() bool { return d.isStarted }

// Write sends data at once.
func (d *Download) Write(data []byte) (int, error) {
	d.isStarted = true
	control := http.NewResponseController(d.response)
	_ = control.SetWriteDeadline(time.Now().Add(d.timeout))
	written, err := d.response.Write(data)
	if err == nil {
		err = control.Flush()
	}
	if err != nil {
		return written, problem.Timeout("the client stopped reading")
	}
	return written, nil
}
