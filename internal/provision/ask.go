package provision

import (
	"context"
	"encoding/json"
	"fmt"
	"io"

	"slipway/internal/finding"
	"slipway/internal/remote"
	"slipway/internal/ui"
)

// Question is one run of slipway on a host. It answers with JSON events, or with one JSON document.
type Question struct {
	Args []string
	// Input keeps secrets out of the command line.
	Input io.Reader
	// Listen, if set, is told of the host's events, but for its errors and its result.
	Listen func(ui.Event)
}

// Ask is the one way to have a host do or tell something. result may be nil.
func (p *Provisioner) Ask(ctx context.Context, conn Conn, question Question, result any) error {
	slipway, err := p.Slipway(ctx, conn)
	if err != nil {
		return err
	}
	reader, writer := io.Pipe()
	heard := make(chan reply)
	go func() { heard <- readReply(reader, question.Listen) }()
	err = conn.Run(ctx, remote.Command{Args: append([]string{slipway}, question.Args...), Stdin: question.Input, Stdout: writer})
	_ = writer.Close()

	switch reply := <-heard; {
	case reply.document != nil && result != nil: // the exit status is only the document's verdict
		return json.Unmarshal(reply.document, result)
	case err != nil && len(reply.errors) > 0:
		return reply.errors
	case err != nil || result == nil:
		return err
	case reply.result == nil:
		return fmt.Errorf("slipway %s printed no result", question.Args[0])
	default:
		return json.Unmarshal(reply.result, result)
	}
}

type reply struct {
	errors           finding.List
	result, document json.RawMessage
}

func readReply(output io.Reader, listen func(ui.Event)) (r reply) {
	for values := json.NewDecoder(output); ; {
		var value json.RawMessage
		var event ui.Event
		if values.Decode(&value) != nil || json.Unmarshal(value, &event) != nil {
			_, _ = io.Copy(io.Discard, output) // the command must not wait for a reader
			return r
		}
		switch {
		case event.Type == "":
			r.document = value
		case event.Type == "result":
			r.result = event.Result
		case event.Finding != nil && event.Finding.Severity == finding.Error:
			r.errors = append(r.errors, *event.Finding)
		case event.Type != "step" && listen != nil:
			listen(event)
		}
	}
}
