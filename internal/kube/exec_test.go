package kube

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/gorilla/websocket"
	"k8s.io/client-go/rest"
)

func TestExec(t *testing.T) {
	streams := map[string][]string{
		"works":   {"\x01", "\x01one ", "\x01two", "\x03" + `{"status":"Success"}`},
		"fails":   {"\x01one", "\x03" + `{"status":"Failure","message":"exit code 1"}`},
		"cut-off": {"\x01one"},
	}
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		messages, known := streams[strings.Join(r.URL.Query()["command"], "")]
		if !known {
			http.Error(w, `{"kind":"Status","status":"Failure","message":"error dialing backend"}`, http.StatusInternalServerError)
			return
		}
		socket, err := new(websocket.Upgrader).Upgrade(w, r, nil)
		if err != nil {
			t.Error(err)
			return
		}
		defer socket.Close()
		for _, message := range messages {
			_ = socket.WriteMessage(websocket.BinaryMessage, []byte(message))
		}
	}))
	defer server.Close()
	// Only Dial leads to the server, as only SSH leads to a fleet's.
	client, err := New(&rest.Config{
		Host: "https://127.0.0.1:1", TLSClientConfig: rest.TLSClientConfig{Insecure: true},
		Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, server.Listener.Addr().String())
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	pod := Pods.In("a").Named("b")
	if output, err := client.Exec(t.Context(), pod, "wor", "ks"); err != nil || string(output) != "one two" {
		t.Errorf("got %q, %v", output, err)
	}
	for command, want := range map[string]string{"fails": "exit code 1", "cut-off": "ended before", "other": "error dialing backend"} {
		if _, err := client.Exec(t.Context(), pod, command); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", command, err, want)
		}
	}
}
