package cri

import (
	"context"
	"net"
	"path/filepath"
	"strings"

	"github.com/Microsoft/go-winio"
)

const scheme = "npipe://"

// dial takes both spellings that the kubelet does: npipe:////./pipe/NAME and npipe://./pipe/NAME.
func dial(ctx context.Context, path string) (net.Conn, error) {
	return winio.DialPipeContext(ctx, `\\`+strings.TrimLeft(filepath.FromSlash(path), `\`))
}
