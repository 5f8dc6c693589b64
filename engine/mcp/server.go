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
	// allowedTools returns the names of the tools that the caller's key may use.
	allowedTools(ctx context.Context) []string
	call(ctx context.Context, t tool, arguments []byte) *sdk.CallToolResult
}

// newServer registers every tool, and only hides from the list those that the caller may not use. A call of a hidden
// tool then gets a tool's error, with its cause. An unknown tool would get a protocol error, which clients retry.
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
		handle := func(ctx context.Context, request *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
			return b.call(ctx, t, request.Params.Arguments), nil
		}
		server.AddTool(t.definition(), handle)
	}
	server.AddReceivingMiddleware(hideForbiddenTools(b))
	return server
}

func hideForbiddenTools(b backend) sdk.Middleware {
	return func(next sdk.MethodHandler) sdk.MethodHandler {
		return func(ctx context.Context, method string, request sdk.Request) (sdk.Result, error) {
			result, err := next(ctx, method, request)
			if list, isList := result.(*sdk.ListToolsResult); isList && err == nil {
				allowed := b.allowedTools(ctx)
				isForbidden := func(t *sdk.Tool) bool { return !slices.Contains(allowed, t.Name) }
				list.Tools = slices.DeleteFunc(list.Tools, isForbidden)
			}
			return result, err
		}
	}
}

// textResult has one block of content, as some clients read no more.
func textResult(text string) *sdk.CallToolResult {
	return &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: text}}}
}

func errorResult(cause string) *sdk.CallToolResult {
	result := textResult(inline(cause, maxCauseCharacters))
	result.IsError = true
	return result
}
