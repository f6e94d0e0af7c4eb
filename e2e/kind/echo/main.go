// Command echo is the pod in the kind scenarios. It answers each line or datagram with
// "<host name> <client address> <local port>", and keeps TCP connections open.
//
//	echo [-env FILE] tcp/8080 udp/20000-20010
//
// With -env, the file's words follow in each answer.
package main

import (
	"bufio"
	"flag"
	"fmt"
	"log"
	"net"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
)

func main() {
	envFile := flag.String("env", "", "file whose words are added to each answer")
	flag.Parse()
	host, err := os.Hostname()
	check(err)
	var env []byte
	if *envFile != "" {
		env, err = os.ReadFile(*envFile)
		check(err)
	}
	answer := func(client net.Addr, port int) []byte {
		address, _, _ := net.SplitHostPort(client.String())
		return fmt.Appendln(nil, host, address, port, strings.Join(strings.Fields(string(env)), " "))
	}

	for _, listener := range flag.Args() {
		protocol, ports, _ := strings.Cut(listener, "/")
		bounds := strings.Split(ports, "-")
		first, err := strconv.Atoi(bounds[0])
		check(err)
		last, err := strconv.Atoi(bounds[len(bounds)-1])
		check(err)
		for port := first; port <= last; port++ {
			if protocol == "udp" {
				go serveUDP(port, answer)
			} else {
				go serveTCP(port, answer)
			}
		}
	}
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM)
	<-stop
}

func serveUDP(port int, answer func(net.Addr, int) []byte) {
	conn, err := net.ListenUDP("udp", &net.UDPAddr{Port: port})
	check(err)
	for buffer := make([]byte, 64); ; {
		if _, client, err := conn.ReadFrom(buffer); err == nil {
			_, _ = conn.WriteTo(answer(client, port), client)
		}
	}
}

func serveTCP(port int, answer func(net.Addr, int) []byte) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{Port: port})
	check(err)
	for {
		conn, err := listener.Accept()
		check(err)
		go func() {
			defer conn.Close()
			for lines := bufio.NewScanner(conn); lines.Scan(); {
				_, _ = conn.Write(answer(conn.RemoteAddr(), port))
			}
		}()
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
