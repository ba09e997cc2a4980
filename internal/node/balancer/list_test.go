package balancer

import (
	"context"
	"encoding/json"
	"testing"

	"slipway/internal/node/nodetest"
	"slipway/internal/plan"
	"slipway/internal/render"
)

// racedStore gets a rival's list just after the first look for one.
type racedStore struct {
	objects map[string][]byte
	rival   []byte
}

func (s *racedStore) Load(_ context.Context, key string) ([]byte, error) {
	object := s.objects[key]
	if key == string(backendsPath()) && object == nil {
		s.objects[key] = s.rival
	}
	return object, nil
}

func (s *racedStore) Save(_ context.Context, key string, old, next []byte) error {
	if old == nil && s.objects[key] != nil {
		return plan.ErrStale
	}
	s.objects[key] = next
	return nil
}

func TestControlPlanesThatStartTheListTogetherAreBothOnIt(t *testing.T) {
	n := nodetest.NewFiles(t)
	rival, err := json.Marshal(render.StoredBackends(render.Backends{backendAt("192.0.2.11:6443")})[0])
	n.Must(err)
	n.Runner.Store = &racedStore{objects: map[string][]byte{}, rival: rival}
	n.Must(n.Run(func(v plan.View) ([]plan.Change, error) {
		return PlanEdit(t.Context(), v, func(stored render.Backends) render.Backends { return stored.With(OwnBackend(n.Spec)) })
	}))
	if stored, err := ViewBackends(t.Context(), n.Runner.View("")); err != nil || stored.String() != "192.0.2.10:6443,192.0.2.11:6443" {
		t.Errorf("the list is %s (%v)", stored, err)
	}
}
