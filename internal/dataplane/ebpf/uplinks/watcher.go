package uplinks

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// News is a set of things that may have changed.
type News uint32

// The kinds of News.
const (
	// Links includes their addresses.
	Links News = 1 << iota
	Routes
	DefaultRoutes
	Filters
	Everything = Links | Routes | DefaultRoutes | Filters
)

// Watcher collects the kernel's news of one network namespace.
type Watcher struct {
	socket *os.File
	news   atomic.Uint32
}

// Watch takes the calling thread's network namespace, and calls wake whenever there is news, until Close.
func Watch(wake func()) (*Watcher, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err != nil {
		return nil, fmt.Errorf("watching the links: %w", err)
	}
	w := &Watcher{socket: os.NewFile(uintptr(fd), "rtnetlink")}
	const groups = unix.RTMGRP_LINK | unix.RTMGRP_TC | unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV6_IFADDR | unix.RTMGRP_IPV4_ROUTE | unix.RTMGRP_IPV6_ROUTE
	if err := unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: groups}); err != nil {
		w.Close()
		return nil, fmt.Errorf("watching the links: %w", err)
	}
	go func() {
		for head := make([]byte, unix.NLMSG_HDRLEN+unix.SizeofRtMsg); ; wake() {
			switch _, err := w.socket.Read(head); {
			case err == nil:
				w.Add(newsIn(head))
			case errors.Is(err, unix.ENOBUFS):
				w.Add(Everything)
			default:
				return
			}
		}
	}()
	return w, nil
}

func newsIn(message []byte) News {
	switch binary.NativeEndian.Uint16(message[4:]) {
	case unix.RTM_NEWROUTE, unix.RTM_DELROUTE:
		if prefixLength := message[unix.NLMSG_HDRLEN+1]; prefixLength > 0 {
			return Routes
		}
		return Routes | DefaultRoutes
	case unix.RTM_NEWLINK, unix.RTM_DELLINK, unix.RTM_NEWADDR, unix.RTM_DELADDR:
		return Links
	}
	return Filters
}

// Add makes news up.
func (w *Watcher) Add(news News) { w.news.Or(uint32(news)) }

// Take gives the news since the last call.
func (w *Watcher) Take() News { return News(w.news.Swap(0)) }

// Close ends the watch.
func (w *Watcher) Close() { w.socket.Close() }
