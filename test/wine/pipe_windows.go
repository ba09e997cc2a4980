package wine

import (
	"net"
	"time"

	"github.com/Microsoft/go-winio"
)

// ListenPipe is winio.ListenPipe made to work under Wine, which hands the first client to the instance
// that winio opens only to hold the name. A client of our own takes that place.
func ListenPipe(path string) (net.Listener, error) {
	listener, err := winio.ListenPipe(path, nil)
	if err != nil {
		return nil, err
	}
	_, _ = winio.DialPipe(path, new(100*time.Millisecond)) // it times out on Windows, where it is not needed
	return listener, nil
}
