// Package mcp offers a tenant's notes as four MCP tools, with the arguments and replies of
// Claude-Mem's. Handler answers over HTTP, and Relay passes a stdio client's calls on to it.
package mcp

import (
	"context"
	"runtime/debug"
	"slices"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

const instructions = "Handoff notes that outlast this session. Save one with save_memory. To recall, find ids with " +
	"search, see what came before and after with timeline, and read the notes with get_observations."

// A backend is where a server's calls go.
type backend interface {
	// offered returns the names of the tools that the caller's key may use.
	offered(ctx context.Context) []string
	call(ctx context.Context, t tool, arguments []byte) *sdk.CallToolResult
}

// newServer registers every tool and hides some from the list. A call of a hidden one then
// fails as a tool does, with its cause, where clients would retry an error of the protocol.
func newServer(b backend) *sdk.Server {
	about := &sdk.Implementation{Name: "warm-server"}
	if build, known := debug.ReadBuildInfo(); known {
		about.Version = build.Main.Version
	}
	server := sdk.NewServer(about, &sdk.ServerOptions{
		Instructions: instructions,
		// By default the SDK would promise logs and changes to the list, and hold streams open for them.
		Capabilities: &sdk.ServerCapabilities{Tools: &sdk.ToolCapabilities{}},
		SetCacheable: func(_ context.Context, _ sdk.Request, c *sdk.Cacheable) { c.CacheScope = "private" },
	})
	for _, t := range tools {
		server.AddTool(t.definition(), func(ctx context.Context, request *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
			return b.call(ctx, t, request.Params.Arguments), nil
		})
	}
	server.AddReceivingMiddleware(func(next sdk.MethodHandler) sdk.MethodHandler {
		return func(ctx context.Context, method string, request sdk.Request) (sdk.Result, error) {
			result, err := next(ctx, method, request)
			if list, isList := result.(*sdk.ListToolsResult); isList && err == nil {
				offered := b.offered(ctx)
				list.Tools = slices.DeleteFunc(list.Tools, func(t *sdk.Tool) bool { return !slices.Contains(offered, t.Name) })
			}
			return result, err
		}
	})
	return server
}

// reply has one block, as some clients read no more.
func reply(text string, isError bool) *sdk.CallToolResult {
	return &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: text}}, IsError: isError}
}

func failure(cause string) *sdk.CallToolResult { return reply(inline(cause, maxCauseCharacters), true) }
