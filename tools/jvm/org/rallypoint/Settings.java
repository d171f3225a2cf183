package org.rallypoint;

import static org.rallypoint.RallypointException.required;

import java.time.Duration;
import java.util.Collection;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.StringJoiner;

/** Carries maps of settings to and from the native library, which is the one place that checks them. */
final class Settings {
  private Settings() {}

  static byte[] toJson(Map<String, ?> settings) {
    StringJoiner members = new StringJoiner(",", "{", "}");
    required(settings, "the map of settings").forEach((key, value) -> members.add(quoted(key) + ":" + json(value)));
    return Native.utf8(members.toString(), "the settings");
  }

  /** Reads keys and values that each end in a NUL. A value that is text starts with a quote. */
  static Map<String, Object> fromPairs(byte[] pairs) {
    Map<String, Object> map = new LinkedHashMap<>();
    String[] parts = Native.text(pairs).split("\0");
    for (int index = 0; index + 1 < parts.length; index += 2) {
      map.put(parts[index], parsed(parts[index + 1]));
    }
    return map;
  }

  static double seconds(Duration duration) {
    return duration.getSeconds() + duration.getNano() / 1e9;
  }

  private static Object parsed(String value) {
    if (value.startsWith("\"")) {
      return value.substring(1);
    }
    return Character.isLetter(value.charAt(0)) ? (Object) Boolean.valueOf(value) : (Object) Integer.valueOf(value);
  }

  private static String json(Object value) {
    if (value instanceof Collection) {
      StringJoiner items = new StringJoiner(",", "[", "]");
      ((Collection<?>) value).forEach(item -> items.add(json(item)));
      return items.toString();
    }
    if (value == null || value instanceof Boolean) {
      return String.valueOf(value);
    }
    return quoted(value instanceof Duration ? (Object) seconds((Duration) value) : value);
  }

  private static String quoted(Object value) {
    StringBuilder text = new StringBuilder("\"");
    for (char character : String.valueOf(value).toCharArray()) {
      boolean isSpecial = character < ' ' || character == '"' || character == '\\';
      text.append(isSpecial ? String.format("\\u%04x", (int) character) : String.valueOf(character));
    }
    return text.append('"').toString();
  }
}
