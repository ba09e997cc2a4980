package host

import (
	"bufio"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"strings"
	"time"
)

// BootID is new after each boot of a Linux machine. The kubelet reports the same one.
func BootID() (string, error) {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id)), err
}

// Reboot starts an orderly reboot.
func Reboot(ctx context.Context) (err error) {
	if BootedBySystemd() {
		_, err = Systemctl(ctx, "reboot")
	} else {
		_, err = run(ctx, "reboot")
	}
	return err
}

// Shell runs an operator's command, and tells each line of its output, or the first 64 KiB of a longer one.
func Shell(ctx context.Context, command string, tell func(line string)) error {
	reader, writer := io.Pipe()
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", command)
	// A package's script may leave a daemon behind that holds the pipe open.
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = writer, writer, time.Second
	ended := make(chan error, 1)
	go func() {
		ended <- cmd.Run()
		_ = writer.Close()
	}()
	tellLines(reader, tell)
	if err := <-ended; !errors.Is(err, exec.ErrWaitDelay) {
		return err
	}
	return nil
}

func tellLines(output io.Reader, tell func(line string)) {
	lines := bufio.NewReaderSize(output, 64<<10)
	for continued := false; ; {
		part, more, err := lines.ReadLine()
		if err != nil {
			return
		}
		if !continued {
			tell(string(part))
		}
		continued = more
	}
}
