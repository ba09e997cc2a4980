package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/gorilla/websocket"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/remotecommand"
	"k8s.io/client-go/rest"
)

// socketDialer presents the config's client certificate. client-go's own ignores Dial, through which a fleet reaches its API.
func socketDialer(config *rest.Config) (*websocket.Dialer, error) {
	secure, err := rest.TLSConfigFor(config)
	return &websocket.Dialer{
		NetDialContext:  config.Dial,
		Proxy:           config.Proxy,
		TLSClientConfig: secure,
		Subprotocols:    []string{remotecommand.StreamProtocolV5Name, remotecommand.StreamProtocolV4Name},
	}, err
}

// Exec runs a command in a pod's only container, and returns its standard output. A stand-in answers as to any other request.
func (c *Client) Exec(ctx context.Context, pod Path, command ...string) ([]byte, error) {
	path := (pod + "/exec").with("stdout", "true")
	for _, word := range command {
		path = path.with("command", word)
	}
	if c.config == nil {
		return c.Raw(ctx, path)
	}
	dialer, err := socketDialer(c.config)
	if err != nil {
		return nil, err
	}
	socket, response, err := dialer.DialContext(ctx, "ws"+strings.TrimPrefix(c.server, "http")+string(path), nil)
	if response != nil {
		defer func() { _ = response.Body.Close() }()
	}
	if err != nil && response != nil {
		answer, _ := io.ReadAll(response.Body) // the status code says enough
		return nil, refusal(http.MethodGet, response, answer)
	}
	if err != nil {
		return nil, err
	}
	defer func() { _ = socket.Close() }()
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
	return readOutput(socket)
}

// readOutput reads until the command's status. The first byte of a message names its stream.
func readOutput(socket *websocket.Conn) ([]byte, error) {
	var output []byte
	for {
		_, message, err := socket.ReadMessage()
		switch {
		case err != nil:
			return nil, fmt.Errorf("the stream ended before the command did: %w", err)
		case len(message) < 2:
		case message[0] == remotecommand.StreamStdOut:
			output = append(output, message[1:]...)
		case message[0] == remotecommand.StreamErr:
			var status metav1.Status
			if err := json.Unmarshal(message[1:], &status); err != nil {
				return nil, fmt.Errorf("the command's status is not the expected JSON: %w", err)
			}
			if status.Status != metav1.StatusSuccess {
				return nil, &apierrors.StatusError{ErrStatus: status}
			}
			return output, nil
		}
	}
}
