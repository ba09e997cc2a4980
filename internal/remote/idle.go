package remote

import (
	"context"
	"net"
	"time"
)

// usualFileLimit is the number of files that a process may have open, where the system does not tell.
const usualFileLimit = 1024

// keptFiles leaves room, under the limit of open files, for 128 connections that are in use.
// Past it a connection is closed whenever it is idle, and its host is logged in to again when needed.
func keptFiles() int32 {
	const spare, most = 624, 8192
	return int32(min(fileLimit(), most)) - spare
}

// linger keeps such a connection open for a command that follows at once.
const linger = 25 * time.Millisecond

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
		c.kept = c.dialer.files.Add(c.login.files()) <= keptFiles()
		if !c.kept {
			c.dialer.files.Add(-c.login.files())
		}
	}
	c.users++
	return c.link, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.users--
		if c.users == 0 && !c.kept {
			time.AfterFunc(linger, c.dropIfIdle)
		}
	}, nil
}

func (c *Conn) dropIfIdle() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.users == 0 && !c.kept {
		_ = c.drop()
	}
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
