package enginetest

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// Released is the commit of version 0.2.0.
const Released = "35fbdc2"

// BuildCommit returns the path of an earlier commit's warm-server. To run it, set it as the Path of a Command.
func BuildCommit(t testing.TB, commit string) string {
	t.Helper()
	source := t.TempDir()
	const script = `git -C "$(git rev-parse --show-toplevel)" archive "$1" | tar -x -C "$2" &&
		go build -C "$2" -trimpath -buildvcs=false ./cmd/warm-server`
	// With -trimpath, Go's cache serves the build although its directory is new each time.
	build := exec.Command("bash", "-o", "pipefail", "-c", script, "build", commit, source)
	build.Dir = packageDir
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	_, err := Output(build)
	Must(t, err)
	return filepath.Join(source, "warm-server")
}
