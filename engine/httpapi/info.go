package httpapi

import (
	_ "embed"
	"os"

	"github.com/go-json-experiment/json/jsontext"

	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/filter"
	"crewmemory.dev/warm-operator/engine/httpapi/input"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/wire"
)

// OpenAPI describes the API.
//
//go:embed openapi.json
var OpenAPI []byte

func openAPI(caller) (any, error) { return jsontext.Value(OpenAPI), nil }

// An infoHandler answers /api/v1/info.
type infoHandler struct {
	// common is the part of the reply that is the same for every caller.
	common     wire.Info
	instance   string
	keysDigest func() string
	checkReady func() error
}

// newInfoHandler takes the most memory that one request can reserve, which may be less than the largest document needs.
func newInfoHandler(config Config, largestRequest int64, checkReady func() error) *infoHandler {
	common := wire.Info{
		InputDim:          config.Dimension,
		MaxTopK:           config.MaxTopK,
		EmbeddingModel:    config.Model,
		EmbeddingRevision: config.Revision,
		Capabilities:      wire.Capabilities(),
		Limits: wire.Limits{
			Batch:            config.MaxBatch,
			Page:             wire.MaxPage,
			DocumentIDs:      wire.MaxIDs,
			IDBytes:          record.MaxIDBytes,
			TextBytes:        record.MaxTextBytes,
			MetadataBytes:    record.MaxMetadataBytes,
			BodyBytes:        config.MaxBodyBytes,
			ItemBytes:        int(min(wire.MaxItemBytes, largestRequest)),
			RequestBytes:     int(input.LargestRequest(largestRequest)),
			Nesting:          wire.MaxNesting,
			FilterBytes:      filter.MaxBytes,
			FilterConditions: filter.MaxConditions,
			InValues:         filter.MaxInValues,
		},
	}
	instance, _ := os.Hostname() // the name is left out if there is none
	return &infoHandler{common: common, instance: instance, keysDigest: config.Keys.Digest, checkReady: checkReady}
}

func (h *infoHandler) describe(who caller) (any, error) {
	if err := h.checkReady(); err != nil {
		return nil, err
	}
	info := h.common
	info.Tenant = who.tenantID
	for _, scope := range []auth.Scope{auth.Read, auth.Write, auth.Admin} {
		if who.key.Grants(scope) {
			info.Scopes = append(info.Scopes, string(scope))
		}
	}
	if who.key.Grants(auth.Admin) && who.key.ReachesAll() {
		info.KeysDigest = h.keysDigest()
		info.Instance = h.instance
	}
	return info, nil
}
