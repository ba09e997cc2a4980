// Command standin takes the place of kubelet.exe or containerd.exe, whichever it is called, as a Windows service.
// It runs no containers. It reads what the real program would read, and is strict about it.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/windows/svc"
)

func main() {
	if err := run(strings.TrimSuffix(filepath.Base(os.Args[0]), ".exe"), os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(name string, args []string) error {
	if slices.Contains(args, "--version") {
		version, err := kubeletVersion()
		fmt.Println("Kubernetes", version)
		return err
	}
	programs := map[string]func(context.Context) error{"kubelet": kubelet, "containerd": containerd}
	if programs[name] == nil {
		return errors.New("name this program kubelet.exe or containerd.exe")
	}
	return svc.Run(name, service{name: name, program: programs[name], likeNSSM: slices.Contains(args, "--like-nssm")})
}

type service struct {
	name    string
	program func(context.Context) error
	// likeNSSM answers an exit by pausing and starting again. Otherwise the service stops with code 1.
	likeNSSM bool
}

func (s service) Execute(_ []string, requests <-chan svc.ChangeRequest, status chan<- svc.Status) (bool, uint32) {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	go func() {
		for request := range requests {
			if request.Cmd == svc.Stop {
				stop()
			}
		}
	}()
	for ctx.Err() == nil {
		status <- svc.Status{State: svc.Running, Accepts: svc.AcceptStop}
		err := s.program(ctx)
		if ctx.Err() != nil {
			break
		}
		if s.log(err) != nil || !s.likeNSSM {
			return true, 1
		}
		status <- svc.Status{State: svc.Paused, Accepts: svc.AcceptStop}
		select {
		case <-ctx.Done():
		case <-time.After(2 * time.Second):
		}
	}
	return false, 0
}

func (s service) log(failure error) error {
	dir := `C:\var\log\` + s.name
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	file, err := os.OpenFile(filepath.Join(dir, s.name+".log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(file, "E%s %7d standin.go:1] \"command failed\" err=%q\r\n", time.Now().Format("0102 15:04:05.000000"), os.Getpid(), failure)
	return errors.Join(err, file.Close())
}
