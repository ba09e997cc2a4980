package remote

import (
	"io"
	"regexp"
	"strconv"
)

// outputMark comes before a command's own output. The login shell's start-up files may print anything ahead of it.
const outputMark = "slipway-output-begins"

// announceScript prints the mark and its process ID, and then becomes the command that its arguments name.
const announceScript = `echo ` + outputMark + ` $$; exec "$@"`

// An ID of 1 is never a command's, and `kill -- -1` would signal every process.
var announcement = regexp.MustCompile(outputMark + ` ([2-9]|[1-9]\d{1,8})\n`)

// framed passes on what follows the announcement.
type framed struct {
	to    io.Writer
	noise tail
	begun bool
	// pid gets the command's process ID, once.
	pid chan int
}

func newFramed(to io.Writer) *framed { return &framed{to: to, pid: make(chan int, 1)} }

func (f *framed) Write(p []byte) (int, error) {
	own := p
	if !f.begun {
		seen := append([]byte(f.noise), p...)
		found := announcement.FindSubmatchIndex(seen)
		if found == nil {
			return f.noise.Write(p)
		}
		pid, _ := strconv.Atoi(string(seen[found[2]:found[3]])) // the pattern allows only a number
		f.pid <- pid
		f.begun = true
		own = seen[found[1]:]
	}
	if len(own) == 0 {
		return len(p), nil
	}
	_, err := f.to.Write(own)
	return len(p), err
}
