"""Copying a video's audio into another video, synchronised with its frames."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import av

from .decoding import TIME_RESET_S
from .opening import get_codec_context, open_video

PASSTHROUGH_CODECS = ("aac",)  # Browsers play AAC in any container. Other codecs are transcoded to it.
BIT_RATE_PER_CHANNEL = 96_000
SAMPLE_RATE = 48_000
LEAD_IN_S = 0.1  # Audio before the first frame is retained for this long, to prime the decoder.


class AudioCopier:
    """Copies every audio track of `source` to `output`. Create it before the first packet is muxed."""

    def __init__(self, source: Path, output: Any, time_offsets: list[float], first_stamp: float) -> None:
        """`time_offsets` is `Recording.time_offsets`, which grows. `first_stamp` is the first frame's stamp in s."""
        self._source = open_video(source)
        self._output = output
        self._time_offsets = time_offsets
        self._first_stamp = first_stamp
        self._tracks = {
            track: self._add_output_track(track) for track in self._source.streams.audio if get_codec_context(track)
        }
        # AVI has no timestamps, so a lead-in would delay all of the audio.
        self._written_times = dict.fromkeys(self._tracks, -1e-6 if output.format.name == "avi" else -LEAD_IN_S)
        self._packets = self._read_packets()
        self._next_packet = next(self._packets, None)

    def _add_output_track(self, track: Any) -> Any:
        codec = get_codec_context(track)
        if codec.name in PASSTHROUGH_CODECS and self._output.format.name != "avi":
            return self._output.add_stream_from_template(track)
        layout = {1: "mono", 4: "4.0", 6: "5.1", 8: "7.1"}.get(codec.layout.nb_channels, "stereo")
        output_track = self._output.add_stream("aac", SAMPLE_RATE, layout=layout)
        get_codec_context(output_track).bit_rate = (
            BIT_RATE_PER_CHANNEL * get_codec_context(output_track).layout.nb_channels
        )
        return output_track

    def _read_packets(self) -> Iterator[tuple[Any, int]]:
        """Yield each packet with the number of timestamp resets in its track so far. Stop at corrupt data."""
        last_times: dict[Any, float] = {}
        reset_counts: Counter[Any] = Counter()
        with suppress(av.FFmpegError):  # VideoRecording reports the error.
            for packet in self._source.demux(*self._tracks) if self._tracks else ():
                if packet.pts is not None and packet.dts is not None:
                    time_s = float(packet.pts * packet.time_base)
                    reset_counts[packet.stream] += time_s < last_times.get(packet.stream, time_s) - TIME_RESET_S
                    last_times[packet.stream] = time_s
                    yield packet, reset_counts[packet.stream]

    def write_until(self, end_time_s: float) -> None:
        """Write the packets that start at or before `end_time_s`, on the output's time axis."""
        while self._next_packet:
            packet, reset_count = self._next_packet
            if reset_count >= len(self._time_offsets) and end_time_s < math.inf:  # Its clip has not been decoded yet.
                return
            time_offset = self._time_offsets[min(reset_count, len(self._time_offsets) - 1)]
            pts_offset = round((time_offset + self._first_stamp) / packet.time_base)
            time_s = float((packet.pts - pts_offset) * packet.time_base)
            if time_s > end_time_s:
                return
            if time_s > self._written_times[packet.stream]:  # Concatenated clips may overlap.
                self._written_times[packet.stream] = time_s
                packet.pts -= pts_offset
                packet.dts -= pts_offset
                self._write_packet(packet)
            self._next_packet = next(self._packets, None)

    def _write_packet(self, packet: Any) -> None:
        track = self._tracks[packet.stream]
        if self._needs_transcoding(packet.stream):
            self._output.mux(
                [encoded_packet for samples in _decode_packet(packet) for encoded_packet in track.encode(samples)]
            )
        else:
            packet.stream = track
            self._output.mux(packet)

    def _needs_transcoding(self, track: Any) -> bool:
        return get_codec_context(track).name not in PASSTHROUGH_CODECS or self._output.format.name == "avi"

    def close(self) -> None:
        with self._source:
            for track in filter(self._needs_transcoding, self._tracks):
                self._output.mux(self._tracks[track].encode(None))


def _decode_packet(packet: Any) -> list[Any]:
    try:
        return list(packet.decode())
    except av.FFmpegError:  # A corrupt packet leaves a gap in the audio.
        return []
