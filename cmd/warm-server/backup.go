package main

import (
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"strings"
	"unicode"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"crewmemory.dev/warm-operator/engine/backup"
)

// interruptedStatus is the exit status that tells a Job to try again. The Job takes 1 as final.
const interruptedStatus = 143

type backupCommand struct {
	bucket                         backup.Config
	credentialsDir, terminationLog string
	keep, timeoutSeconds           int
}

func newBackupCommand() *cobra.Command {
	c := &backupCommand{}
	cmd := &cobra.Command{
		Use:   "backup",
		Short: "Export every tenant of a running server to S3, and prune older backups",
		Long: "Export every tenant of a running server to S3, and prune older backups.\n\n" +
			"Each becomes PREFIX/NAMESPACE/NAME/TENANT/STORE-ID/TIMESTAMP.warm. " +
			"Progress is JSON lines on standard output.\n" +
			"It reads WARM_URL, WARM_CA_CERT and WARM_API_KEY, a key that may read every tenant:\n" +
			"from the files in --binding-dir, or without one from variables.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := c.run(cmd); err != nil {
				return c.writeTerminationLog(err)
			}
			return nil
		},
	}
	addBindingFlag(cmd)
	flags := cmd.Flags()
	flags.StringVar(&c.bucket.Endpoint, "s3-endpoint", "", "http or https URL of the S3 server")
	flags.StringVar(&c.bucket.Bucket, "s3-bucket", "", "bucket, which must exist")
	flags.StringVar(&c.bucket.Prefix, "s3-prefix", "", "folder in the bucket")
	flags.StringVar(&c.bucket.Region, "s3-region", "", "region of the bucket (default: ask the S3 server)")
	flags.StringVar(&c.credentialsDir, "s3-credentials-dir", "", "directory with the files "+
		"AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and perhaps AWS_SESSION_TOKEN and ca.crt")
	flags.StringVar(&c.bucket.Namespace, "namespace", "",
		"first of the two folders that tell this server's backups from others'")
	flags.StringVar(&c.bucket.Name, "name", "", "second of those folders")
	flags.IntVar(&c.keep, "keep", 7, "backups that each store is left with")
	flags.IntVar(&c.timeoutSeconds, "patience-seconds", int(backup.DefaultTimeout.Seconds()),
		"time for which either server may be silent or unavailable")
	flags.StringVar(&c.terminationLog, "termination-log", "", "file to write the cause of a failure to")
	return cmd
}

func (c *backupCommand) run(cmd *cobra.Command) error {
	if err := c.checkFlags(cmd); err != nil {
		return err
	}
	server, err := readBinding(cmd)
	if err != nil {
		return err
	}
	config := c.bucket
	config.Timeout = seconds(c.timeoutSeconds)
	config.Credentials, err = backup.ReadCredentials(c.credentialsDir)
	if err != nil {
		return err
	}
	bucket, err := backup.Open(config)
	if err != nil {
		return err
	}
	defer bucket.Close()

	// One buffer is half of the heap. By default the collector would let as much garbage build up beside it.
	debug.SetGCPercent(25)
	lines := jsontext.NewEncoder(cmd.OutOrStdout(), jsontext.AllowInvalidUTF8(true))
	report := func(event backup.Event) {
		_ = json.MarshalEncode(lines, event) // a backup matters more than its log
	}
	return backup.Job{Server: server, Bucket: bucket, Keep: c.keep, Report: report}.Run(cmd.Context())
}

func (c *backupCommand) checkFlags(cmd *cobra.Command) error {
	for _, name := range []string{"s3-endpoint", "s3-bucket", "s3-credentials-dir", "namespace", "name"} {
		if cmd.Flag(name).Value.String() == "" {
			return fmt.Errorf("--%s is required", name)
		}
	}
	if err := checkRange("keep", c.keep, 1, 1000000); err != nil {
		return err
	}
	return checkRange("patience-seconds", c.timeoutSeconds, 1, 86400)
}

// writeTerminationLog makes one printable line of a failure, writes it, and returns it as the error.
// The line is kept short, because the kubelet keeps only the last 4,096 bytes.
func (c *backupCommand) writeTerminationLog(failure error) error {
	isUnprintable := func(r rune) bool { return !unicode.IsPrint(r) }
	cause := strings.Join(strings.FieldsFunc(fmt.Sprintf("%.1000s", failure), isUnprintable), " ")
	if c.terminationLog != "" {
		if err := os.WriteFile(c.terminationLog, []byte(cause), 0o600); err != nil {
			return fmt.Errorf("%s; and then: %w", cause, err)
		}
	}
	return errors.New(cause)
}
