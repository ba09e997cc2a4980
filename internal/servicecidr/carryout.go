package servicecidr

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/ranges"
	"slipway/internal/wait"
)

const (
	// patience allows for an election of the controller manager. It also outlasts the API servers' three minutes
	// between two looks for addresses that no Service has any more, each of which holds its range.
	patience = 5 * time.Minute
	poll     = wait.Every(time.Second)
)

// Open creates the ranges that come, and closes those that go. It goes before any API server's flag changes.
// When it returns, no Service has an address in a range that goes, and none can get one.
func (c *Change) Open(ctx context.Context) error {
	if err := c.refresh(ctx); err != nil {
		return err
	}
	if err := c.create(ctx, c.missing()); err != nil {
		return err
	}
	// One that an earlier run has deleted comes back from the flags, and may have to be closed then.
	if err := c.await(ctx, c.defaultIsThere); err != nil {
		return err
	}
	closing := c.closing()
	if len(closing) == 0 {
		return nil
	}
	if err := c.checkUnused(ctx); err != nil {
		return err
	}
	for _, o := range closing.where(object.isOpen) {
		if err := c.close(ctx, o); err != nil {
			return err
		}
	}
	return c.awaitClosed(ctx, closing)
}

func (c *Change) create(ctx context.Context, made objects) error {
	for _, o := range made {
		err := kube.Retry(ctx, kube.RestartTimeout, func(ctx context.Context) error {
			_, err := kube.Create(ctx, c.api, Collection, &o.ServiceCIDR)
			return err
		})
		if err != nil && !apierrors.IsAlreadyExists(err) { // the answer to an earlier try was lost
			return finding.Errorf(Finding, "the ServiceCIDR for %s cannot be created", o.ranges()).Quoting(err.Error()).
				Next("if an admission policy limits the Services' ranges, let this one in; then run the same command again")
		}
	}
	// The controller manager adds its finalizer before it says so.
	return c.await(ctx, func() error {
		for _, o := range c.objects {
			if o.isOwn() && o.isOpen() && !o.isReady() {
				return fmt.Errorf("the ServiceCIDR %s is not Ready", o.Name)
			}
		}
		return nil
	})
}

// await reads the objects until they pass a check.
func (c *Change) await(ctx context.Context, check func() error) error {
	return stuck(ctx, poll.Until(ctx, patience, func(ctx context.Context) error {
		if err := c.refresh(ctx); err != nil {
			return err
		}
		return check()
	}))
}

// stuck words a wait that has run out. A finding is worded already.
func stuck(ctx context.Context, err error) error {
	if _, worded := errors.AsType[finding.Finding](err); err == nil || worded || ctx.Err() != nil {
		return err
	}
	return finding.Errorf(Finding, "the change of the Services' ranges does not go on").Quoting(err.Error()).
		Next("see `slipway doctor` and `kubectl describe servicecidrs`, and run the same command again")
}

func (c *Change) defaultIsThere() error {
	if c.OfSubnet() && !c.objects.any(func(o object) bool { return o.isDefault() && (o.isOpen() || o.isHeld()) }) {
		return fmt.Errorf("the ServiceCIDR %s has not been made anew", DefaultName)
	}
	return nil
}

// checkUnused also deletes the Services that a killed proof has left in a range that goes.
func (c *Change) checkUnused(ctx context.Context) error {
	stranded, err := c.Stranded(ctx)
	if err != nil {
		return err
	}
	for _, service := range stranded {
		if !isTestService(service) {
			continue
		}
		if err := c.api.Discard(ctx, kube.Services.In(service.Namespace).Named(service.Name)); err != nil {
			return err
		}
	}
	if stranded = slices.DeleteFunc(stranded, isTestService); len(stranded) > 0 {
		return c.refuseStranding(stranded)
	}
	return nil
}

func (c *Change) close(ctx context.Context, o object) error {
	if o.isDefault() {
		err := kube.Update(ctx, c.api, o.path(), func(live *networkingv1.ServiceCIDR) {
			if !slices.Contains(live.Finalizers, holdFinalizer) {
				live.Finalizers = append(live.Finalizers, holdFinalizer)
			}
		})
		if err != nil {
			return err
		}
	}
	return c.api.Discard(ctx, o.path())
}

// awaitClosed leaves the race to the controller manager, which lets a range go only once no address in it can still turn up.
// A Service that got one just before the deletion has its range opened again.
func (c *Change) awaitClosed(ctx context.Context, closed objects) error {
	err := poll.Until(ctx, patience, func(ctx context.Context) error {
		if err := c.refresh(ctx); err != nil {
			return err
		}
		err := c.checkUnused(ctx)
		if _, refused := errors.AsType[finding.Finding](err); refused {
			return wait.Stop(err)
		}
		if left := c.closing(); err == nil && len(left) > 0 {
			return fmt.Errorf("the ServiceCIDR %s is still in use; see `kubectl get ipaddresses`", left[0].Name)
		}
		return err
	})
	if _, refused := errors.AsType[finding.Finding](err); !refused {
		return stuck(ctx, err)
	}
	if err := c.reopen(ctx, closed); err != nil {
		return err
	}
	return err
}

// reopen makes new objects for the ranges of closed ones.
func (c *Change) reopen(ctx context.Context, closed objects) error {
	for _, o := range closed {
		r := bridge
		if o.role() == extra {
			r = extra
		}
		if err := c.create(ctx, c.objects.lacking(o.ranges(), r)); err != nil {
			return err
		}
	}
	return nil
}

// Settle ends the change, once every API server has the new flag. prove is given the new parts, if there are any.
func (c *Change) Settle(ctx context.Context, prove func(context.Context, ranges.List) error) error {
	if err := c.Open(ctx); err != nil {
		return err
	}
	if c.replacesDefault() {
		if err := c.replaceDefault(ctx); err != nil {
			return err
		}
	}
	if parts := c.unproved(); parts != nil {
		if err := prove(ctx, parts); err != nil {
			return err
		}
	}
	for _, o := range c.objects.where(object.isOpen) {
		var err error
		switch {
		case o.role() == bridge:
			err = c.api.Discard(ctx, o.path())
		case o.role() == extra && o.unproved() != nil:
			err = kube.Update(ctx, c.api, o.path(), func(live *networkingv1.ServiceCIDR) { delete(live.Annotations, annotationUnproved) })
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// replaceDefault deletes the default object. The bridges serve until an API server has made it anew.
func (c *Change) replaceDefault(ctx context.Context) error {
	for _, old := range c.objects.where(object.isDefault) {
		if old.isOpen() {
			if err := c.api.Discard(ctx, old.path()); err != nil {
				return err
			}
		}
		err := kube.Update(ctx, c.api, old.path(), func(live *networkingv1.ServiceCIDR) {
			live.Finalizers = slices.DeleteFunc(live.Finalizers, func(name string) bool { return name == holdFinalizer })
		})
		if err != nil {
			return err
		}
	}
	return c.await(ctx, func() error {
		for _, o := range c.objects.where(object.isDefault).where(object.isOpen) {
			if !o.ranges().Equal(c.subnet()) {
				return wait.Stop(finding.Errorf(Finding, "an API server still has the Service range %s, and has made the ServiceCIDR %s from that", o.ranges(), o.Name).
					Next("list every control plane in the fleet's file, and run the same command again"))
			}
			if o.isReady() {
				return nil
			}
		}
		return fmt.Errorf("the ServiceCIDR %s has not been made anew", DefaultName)
	})
}
