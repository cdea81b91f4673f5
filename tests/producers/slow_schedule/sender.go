// Usage: PORT SECRET sleep|poll. POST a URL to it, and it delivers an event there on a 27-hour schedule.
package main

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"math/rand"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"
)

var schedule = []int{5, 300, 1800, 7200, 18000, 36000, 36000}
var client = http.Client{Timeout: 15 * time.Second}

// attempt gives whether that is the end of it, and the seconds that the receiver asked for.
func attempt(url, id string) (bool, int) {
	now := fmt.Sprint(time.Now().Unix())
	body := fmt.Sprintf(`{"specversion":"1.0","id":%q,"source":"/go","type":"sent"}`, id)
	key, _ := base64.StdEncoding.DecodeString(os.Args[2][6:])
	mac := hmac.New(sha256.New, key)
	io.WriteString(mac, id+"."+now+"."+body)
	request, _ := http.NewRequest("POST", url, strings.NewReader(body))
	request.Header.Set("content-type", "application/cloudevents+json")
	request.Header.Set("webhook-id", id)
	request.Header.Set("webhook-timestamp", now)
	request.Header.Set("webhook-signature", "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)))
	answer, err := client.Do(request)
	if err != nil {
		return false, 0
	}
	defer answer.Body.Close()
	_, err = io.ReadAll(answer.Body)
	asked, _ := strconv.Atoi(answer.Header.Get("retry-after"))
	return err == nil && (answer.StatusCode == 200 || answer.StatusCode == 410), asked
}

func pause(wait time.Duration) {
	if os.Args[3] != "poll" {
		time.Sleep(wait)
		return
	}
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for due := time.Now().Add(wait); time.Now().Before(due); {
		<-ticker.C
	}
}

func deliver(url string) {
	id := fmt.Sprintf("msg_%016x", rand.Uint64())
	for failures := 0; ; failures++ {
		over, asked := attempt(url, id)
		if over || failures == len(schedule) {
			return
		}
		if asked < schedule[failures] {
			asked = schedule[failures]
		}
		pause(time.Duration(asked) * time.Second)
	}
}

func main() {
	panic(http.ListenAndServe("127.0.0.1:"+os.Args[1], http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		url, _ := io.ReadAll(request.Body)
		go deliver(string(url))
	})))
}
