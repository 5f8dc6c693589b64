package enginetest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// packageDir is read at the start, because a test may change the working directory.
var packageDir, _ = os.Getwd()

// Tool returns the path that hack/tool prints for a name. That installs the tool if need be.
func Tool(name string) (string, error) {
	module := exec.Command("go", "env", "GOMOD")
	module.Dir = packageDir
	goMod, err := Output(module)
	if err != nil {
		return "", err
	}
	return Output(exec.Command(filepath.Join(filepath.Dir(goMod), "hack", "tool"), name))
}

// Output runs a command and returns its trimmed standard output. An error includes all that the command printed.
func Output(cmd *exec.Cmd) (string, error) {
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return "", fmt.Errorf("%s: %w\n%s%s", cmd, err, &stdout, &stderr)
	}
	return strings.TrimSpace(stdout.String()), nil
}
