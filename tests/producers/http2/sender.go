// Delivers each posted event with one shared net/http client.
//
// DEFECT=status-only retries error statuses and no transport error, so only net/http's own resends remain.
package main

import (
	"bytes"
	"io"
	"log"
	"net/http"
	"os"
	"time"
)

const maxResponseBytes = 1 << 20

var attemptDelays = []time.Duration{0, 400 * time.Millisecond, 800 * time.Millisecond, 1600 * time.Millisecond}

var client = &http.Client{
	Timeout:       3 * time.Second,
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

func sendAttempt(url, eventID string, body []byte) (int, error) {
	request, err := http.NewRequest(http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return 0, err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Idempotency-Key", eventID)
	response, err := client.Do(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	_, err = io.Copy(io.Discard, io.LimitReader(response.Body, maxResponseBytes))
	return response.StatusCode, err
}

func deliverEvent(url, eventID string, body []byte) {
	for _, delay := range attemptDelays {
		time.Sleep(delay)
		status, err := sendAttempt(url, eventID, body)
		if (err == nil && status < 300) || (err != nil && os.Getenv("DEFECT") == "status-only") {
			return
		}
	}
}

func main() {
	acceptEvent := func(_ http.ResponseWriter, request *http.Request) {
		if body, err := io.ReadAll(request.Body); err == nil && request.Method == http.MethodPost {
			go deliverEvent(request.Header.Get("X-Url"), request.Header.Get("X-Event-Id"), body)
		}
	}
	log.Fatal(http.ListenAndServe("127.0.0.1:"+os.Getenv("PORT"), http.HandlerFunc(acceptEvent)))
}
