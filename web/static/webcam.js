// Webcam recognition. At most one request is pending, so a slow server lowers the frame rate and builds no backlog.
import { $, buildUploadForm, delegateEvent, fetchPage, showToast } from "./page.js";

const MAX_FRAME_SIDE_PIXELS = 640;
const FRAME_INTERVAL_MS = 30;

let activeStream = null;

function setActiveStream(stream) {
  activeStream?.getTracks().forEach((track) => track.stop());
  activeStream = stream;
  if (!$("#webcam")) return;
  Object.assign($("#webcam"), { srcObject: stream, hidden: !stream });
  $("#live-switch span").textContent = stream ? "Stop the webcam" : "Use the webcam";
}

function captureFrame(video) {
  const scale = Math.min(1, MAX_FRAME_SIDE_PIXELS / Math.max(video.videoWidth, video.videoHeight));
  const canvas = new OffscreenCanvas(video.videoWidth * scale, video.videoHeight * scale);
  canvas.getContext("2d").drawImage(video, 0, 0, canvas.width, canvas.height);
  return canvas.convertToBlob({ type: "image/jpeg", quality: 0.9 });
}

async function runRecognitionLoop(video, stream) {
  const isActive = () => activeStream === stream && video.isConnected;
  await video.play();
  while (isActive()) {
    const body = buildUploadForm("", await captureFrame(video));
    const page = await fetchPage($("form.upload").action, { method: "POST", body });
    if (!page || !isActive()) return;
    if (!$("#answer", page)) return showToast($("[role=alert]", page).textContent);
    // `#seen` holds the last frame, which becomes visible when the stream stops.
    for (const selector of ["#answer", "#seen"]) $(selector).replaceWith($(selector, page));
    await new Promise((resolve) => setTimeout(resolve, FRAME_INTERVAL_MS));
  }
}

delegateEvent("click", "#live-switch", async () => {
  if (activeStream) return setActiveStream(null);
  if (!navigator.mediaDevices) return showToast("Browsers offer the webcam only on localhost and over HTTPS.");
  let stream;
  try {
    stream = await navigator.mediaDevices.getUserMedia({ video: { facingMode: "environment" } });
    setActiveStream(stream);
    stream.getVideoTracks()[0].addEventListener("ended", () => {
      if (activeStream !== stream) return;
      setActiveStream(null);
      showToast("The webcam was disconnected.");
    });
    await runRecognitionLoop($("#webcam"), stream);
  } catch (error) {
    if (error.name !== "AbortError") showToast(`The webcam cannot be used: ${error.message}`);
  }
  if (activeStream === stream) setActiveStream(null);
});
