// Package pull gets the images that a node's pods need, before anything waits for them.
package pull

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/cri"
	"slipway/internal/finding"
	"slipway/internal/plan"
)

const imagePullCheck = "ImagePull"

// Plan pulls what the node's pull policy asks for, before anything waits for a pod.
func Plan(ctx context.Context, v plan.View, spec *config.Spec, images []string) ([]plan.Change, error) {
	if spec.Node.ImagePullPolicy == corev1.PullNever {
		return nil, nil
	}
	judge := func(f finding.Finding) error {
		return v.Judge(finding.List{f}.Ignoring(spec.Node.IgnorePreflightErrors))
	}
	images = slices.Clone(images)
	if spec.Node.ImagePullPolicy != corev1.PullAlways {
		err := cri.With(spec.Node.CRISocket, func(runtime *cri.Runtime) (err error) {
			images = slices.DeleteFunc(images, func(image string) bool {
				var present bool
				if err == nil {
					present, err = runtime.HasImage(ctx, image)
				}
				return present
			})
			return err
		})
		if err != nil && ctx.Err() != nil { // otherwise the pull says what is wrong with the runtime
			return nil, err
		}
	}
	pull := func(ctx context.Context, image string) error {
		v.Notef("pulling %s", image)
		err := cri.With(spec.Node.CRISocket, func(runtime *cri.Runtime) error { return runtime.Pull(ctx, image) })
		if err == nil || ctx.Err() != nil {
			return err
		}
		return judge(finding.Errorf(imagePullCheck, "cannot pull %s", image).Quoting(err.Error()).
			At(spec.Place(config.ClusterKind, "imageRepository")).
			Next("let the runtime reach that registry, import the image, or set imageRepository; then run the same command again"))
	}
	if len(images) == 0 {
		return nil, nil
	}
	return []plan.Change{plan.Action{Name: fmt.Sprintf("pull the images %v", images), Do: func(ctx context.Context) error {
		group, ctx := errgroup.WithContext(ctx)
		if serial := spec.Node.ImagePullSerial; serial == nil || *serial {
			group.SetLimit(1)
		}
		for _, image := range images {
			group.Go(func() error {
				if err := ctx.Err(); err != nil {
					return err
				}
				return pull(ctx, image)
			})
		}
		return group.Wait()
	}}}, nil
}

// PlanControlPlane pulls all that a control plane needs.
func PlanControlPlane(ctx context.Context, v plan.View, spec *config.Spec) ([]plan.Change, error) {
	return Plan(ctx, v, spec, spec.Images())
}

// Need gets an image that the node lacks, unless its pull policy forbids that. No ignored check hides the error.
func Need(ctx context.Context, v plan.View, spec *config.Spec, image string) error {
	return cri.With(spec.Node.CRISocket, func(runtime *cri.Runtime) error {
		present, err := runtime.HasImage(ctx, image)
		if err != nil || present {
			return err
		}
		if spec.Node.ImagePullPolicy == corev1.PullNever {
			return errors.New("it is not here, and imagePullPolicy is Never")
		}
		v.Notef("pulling %s", image)
		return runtime.Pull(ctx, image)
	})
}
