package remote

import (
	"context"
	"net"
)

// keptFiles leaves room, under the usual limit of 1024 open files, for the connections that are in use.
// Past it a connection is closed whenever it is idle, and its host is logged in to again when needed.
const keptFiles = 600

func (l *login) files() int32 {
	switch {
	case l.via != nil:
		return 0
	case l.command != "":
		return 4 // three pipes and the process
	}
	return 1
}

// acquire gives the open link until release is called.
func (c *Conn) acquire(ctx context.Context) (_ *link, release func(), err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil, nil, c.lost(nil, net.ErrClosed)
	}
	if c.link == nil {
		if c.link, err = c.dialer.open(ctx, c.login); err != nil {
			return nil, nil, err
		}
		c.kept = c.dialer.files.Add(c.login.files()) <= keptFiles
		if !c.kept {
			c.dialer.files.Add(-c.login.files())
		}
	}
	c.users++
	return c.link, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.users--; c.users == 0 && !c.kept {
			_ = c.drop()
		}
	}, nil
}

func (c *Conn) drop() error {
	open := c.link
	if c.link = nil; open == nil {
		return nil
	}
	if c.kept {
		c.dialer.files.Add(-c.login.files())
	}
	return open.client.Close()
}

// Close ends the connection, and with it the streams of all that still runs.
func (c *Conn) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	return c.drop()
}
