package cri

import (
	"context"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Image is one that the runtime has.
type Image struct {
	ID string
	// Tags and Digests are its names. One that was imported from an archive has no Digests.
	Tags, Digests []string
	Pinned        bool
}

// Image is nil for one that is not present.
func (r *Runtime) Image(ctx context.Context, name string) (*Image, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	reply, err := r.images.ImageStatus(ctx, &runtimeapi.ImageStatusRequest{Image: &runtimeapi.ImageSpec{Image: name}})
	found := reply.GetImage()
	if found == nil {
		return nil, plain(err)
	}
	return &Image{ID: found.GetId(), Tags: found.GetRepoTags(), Digests: found.GetRepoDigests(), Pinned: found.GetPinned()}, nil
}

// ImageIDs lists all that are present.
func (r *Runtime) ImageIDs(ctx context.Context) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	reply, err := r.images.ListImages(ctx, &runtimeapi.ListImagesRequest{})
	var ids []string
	for _, image := range reply.GetImages() {
		ids = append(ids, image.GetId())
	}
	return ids, plain(err)
}

// RemoveImage removes an image under all its names.
func (r *Runtime) RemoveImage(ctx context.Context, id string) error {
	ctx, cancel := context.WithTimeout(ctx, stopTimeout)
	defer cancel()
	_, err := r.images.RemoveImage(ctx, &runtimeapi.RemoveImageRequest{Image: &runtimeapi.ImageSpec{Image: id}})
	return plain(err)
}
