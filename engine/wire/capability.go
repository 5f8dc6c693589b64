package wire

import "slices"

// Capability names something that a server can do, so that a client need not compare versions.
type Capability string

// The capabilities that GET /api/v1/info lists.
const (
	// CapabilityQuotas means that the keys file may give a tenant a quota.
	CapabilityQuotas Capability = "quotas"
	// CapabilityOwnKeys means that the keys file may hold a key that the server's keygen did not make.
	CapabilityOwnKeys Capability = "own_keys"
	// CapabilityMetricsKeys means that a key may have the scope "metrics".
	CapabilityMetricsKeys Capability = "metrics_keys"
	// CapabilityErasure means that an admin can erase a tenant.
	CapabilityErasure Capability = "erasure"
	// CapabilityExport means that a tenant can be exported and imported.
	CapabilityExport Capability = "export"
	// CapabilityNotes means that the server keeps notes and serves MCP.
	CapabilityNotes Capability = "notes"
	// CapabilityLongText means that a document's text may be longer than 64 KiB.
	CapabilityLongText Capability = "long_text"
	// CapabilityPartialQuery means that a query takes allow_partial.
	CapabilityPartialQuery Capability = "partial_query"
	// CapabilityWriteCheck means that a tenant's stats say whether a write would be refused.
	CapabilityWriteCheck Capability = "write_check"
	// CapabilityRecall means that the server has POST /api/v1/recall.
	CapabilityRecall Capability = "recall"
	// CapabilityChildren means that an aggregate takes children.
	CapabilityChildren Capability = "children"
	// CapabilityStorageGuard means that the keys file may say which storage and which stores to expect.
	CapabilityStorageGuard Capability = "storage_guard"
	// CapabilityAcceptedLoss means that the keys file may say which tenants start empty after a loss.
	CapabilityAcceptedLoss Capability = "accepted_loss"
	// CapabilityJobs means that the server's program has the commands restore and erase, and the newer flags of backup.
	CapabilityJobs Capability = "jobs"
	// CapabilityMerge means that an import can be merged into a tenant that holds records.
	CapabilityMerge Capability = "merge"
	// CapabilityReplacedDelete means that a delete reaches the tenant's replaced stores.
	CapabilityReplacedDelete Capability = "replaced_delete"
	// CapabilityPostgresCA means that the server's program can verify PostgreSQL against a CA that it is given.
	CapabilityPostgresCA Capability = "postgres_ca"
	// CapabilityModelChange means that the server can be told its model's former names.
	CapabilityModelChange Capability = "model_change"
	// CapabilityTouch means that the server has POST /api/v1/documents/touch.
	CapabilityTouch Capability = "touch"
	// CapabilityHistory means that the server records runs, can revert them, and can forget an end user.
	CapabilityHistory Capability = "history"
	// CapabilityRetention means that the keys file may say how long a tenant keeps history and unused documents.
	CapabilityRetention Capability = "retention"
)

// unlisted are the capabilities of version 0.2.0, which does not list them.
var unlisted = []Capability{
	CapabilityQuotas, CapabilityOwnKeys, CapabilityMetricsKeys, CapabilityErasure, CapabilityExport, CapabilityNotes,
}

// Capabilities returns those of this version.
func Capabilities() []Capability {
	return slices.Concat(unlisted, []Capability{
		CapabilityLongText, CapabilityPartialQuery, CapabilityWriteCheck, CapabilityRecall, CapabilityChildren,
		CapabilityStorageGuard, CapabilityJobs, CapabilityMerge, CapabilityReplacedDelete, CapabilityModelChange,
		CapabilityTouch, CapabilityPostgresCA,
		CapabilityAcceptedLoss, CapabilityHistory, CapabilityRetention,
	})
}

// Has reports whether the server has a capability.
func (i Info) Has(capability Capability) bool {
	if i.Capabilities == nil {
		return slices.Contains(unlisted, capability)
	}
	return slices.Contains(i.Capabilities, capability)
}
