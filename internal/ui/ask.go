package ui

import (
	"context"
	"errors"
	"strings"

	"golang.org/x/term"
)

// Confirm asks a yes-or-no question. Anything but yes, the end of input and an interruption included, is no.
func (p *Printer) Confirm(question string) bool {
	_, isTerminal := terminal(p.in)
	if isTerminal {
		question += " [y/N]:"
	}
	p.write(p.err, question+" ")
	line, err := p.await(func() ([]byte, error) { return p.lines.ReadBytes('\n') })
	answer := strings.ToLower(strings.TrimSpace(string(line)))
	agreed := answer == "y" || answer == "yes"
	// A log gets a whole line that says what was decided, since nothing echoes the answer there.
	switch {
	case isTerminal && err != nil:
		p.write(p.err, "\n")
	case isTerminal:
	case agreed:
		p.write(p.err, "Yes, says standard input.\n")
	default:
		p.write(p.err, "No: there is no terminal to ask on, and no yes on standard input.\n")
	}
	return agreed
}

// Secret asks for a passphrase without showing it. That takes a terminal.
func (p *Printer) Secret(question string) ([]byte, error) {
	fd, isTerminal := terminal(p.in)
	if !isTerminal {
		return nil, errors.New("there is no terminal on which to ask for it")
	}
	before, err := term.GetState(fd)
	if err != nil {
		return nil, err
	}
	defer func() { _ = term.Restore(fd, before) }() // an abandoned read leaves the echo off
	p.write(p.err, question+": ")
	defer p.write(p.err, "\n")
	return p.await(func() ([]byte, error) { return term.ReadPassword(fd) })
}

// await abandons a read at an interruption, and starts none after one.
func (p *Printer) await(read func() ([]byte, error)) ([]byte, error) {
	select {
	case <-p.Interrupted:
		return nil, context.Canceled
	default:
	}
	var answer []byte
	done := make(chan error, 1)
	go func() {
		var err error
		answer, err = read()
		done <- err
	}()
	select {
	case <-p.Interrupted:
		return nil, context.Canceled
	case err := <-done:
		return answer, err
	}
}

// Ask has the operator type a line. It is empty at the end of input, and after an interruption.
func (p *Printer) Ask(question string) string {
	p.write(p.err, question+" ")
	line, err := p.await(func() ([]byte, error) { return p.lines.ReadBytes('\n') })
	if _, isTerminal := terminal(p.in); !isTerminal || err != nil { // nothing has echoed the end of the line
		p.write(p.err, "\n")
	}
	return strings.TrimSpace(string(line))
}
