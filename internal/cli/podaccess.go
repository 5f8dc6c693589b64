package cli

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/streaming/pkg/httpstream"
)

// FollowLog returns what a pod's container prints, through the API server.
func FollowLog(ctx context.Context, config *rest.Config, pod *corev1.Pod, container string) (io.ReadCloser, error) {
	core, err := coreclient.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	options := &corev1.PodLogOptions{Container: container, Follow: true}
	return core.Pods(pod.Namespace).GetLogs(pod.Name, options).Stream(ctx)
}

// PortForward connects to a port of a pod, through the API server.
//
// Each connection has a tunnel of its own. client-go's forwarder shares one, and ends it for all
// when any connection is reset.
func PortForward(config *rest.Config, pod *corev1.Pod, port int32) (net.Conn, error) {
	dialer, err := tunnelDialer(config, pod)
	if err != nil {
		return nil, err
	}
	tunnel, _, err := dialer.Dial(portforward.PortForwardProtocolV1Name)
	if err != nil {
		return nil, err
	}
	stream, err := openStream(tunnel, port)
	if err != nil {
		return nil, errors.Join(err, tunnel.Close())
	}
	// A stream has no deadlines, so the caller gets a pipe, which does.
	local, remote := net.Pipe()
	go func() {
		defer tunnel.Close()
		defer remote.Close()
		splice(remote, stream)
	}()
	return local, nil
}

// tunnelDialer tries WebSockets and then SPDY, as kubectl does.
func tunnelDialer(config *rest.Config, pod *corev1.Pod) (httpstream.Dialer, error) {
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	address := server.JoinPath("api/v1/namespaces", pod.Namespace, "pods", pod.Name, "portforward")
	overWebSocket, err := portforward.NewSPDYOverWebsocketDialerForStreaming(address, config)
	if err != nil {
		return nil, err
	}
	transport, upgrader, err := spdy.RoundTripperFor(config)
	if err != nil {
		return nil, err
	}
	overSPDY := spdy.NewDialerForStreaming(upgrader, &http.Client{Transport: transport}, http.MethodPost, address)
	return portforward.NewFallbackDialerForStreaming(overWebSocket, overSPDY, func(err error) bool {
		return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err)
	}), nil
}

// openStream opens the error stream and the data stream that the kubelet expects, and returns the second.
func openStream(tunnel httpstream.Connection, port int32) (httpstream.Stream, error) {
	headers := http.Header{}
	headers.Set(corev1.PortHeader, strconv.Itoa(int(port)))
	headers.Set(corev1.PortForwardRequestIDHeader, "0")
	headers.Set(corev1.StreamType, corev1.StreamTypeError)
	errorStream, err := tunnel.CreateStream(headers)
	if err != nil {
		return nil, err
	}
	// Left unread, the error stream would block the tunnel. An error also ends the data stream, so none is missed.
	go func() { _, _ = io.Copy(io.Discard, errorStream) }()
	headers = headers.Clone()
	headers.Set(corev1.StreamType, corev1.StreamTypeData)
	return tunnel.CreateStream(headers)
}

// splice copies both ways until either side ends. Closing both then ends the other copy.
func splice(a, b io.ReadWriter) {
	ended := make(chan error, 2)
	pump := func(to io.Writer, from io.Reader) {
		_, err := io.Copy(to, from)
		ended <- err
	}
	go pump(a, b)
	go pump(b, a)
	<-ended
}
