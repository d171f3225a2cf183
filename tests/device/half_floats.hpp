#pragma once

#include <bit>
#include <cstdint>

// For zero and normal values, which is all that the device tests use. Surplus digits are cut off.

struct Float16 {
  std::uint16_t bits = 0;

  Float16() = default;
  explicit Float16(float value) {
    const auto wide = std::bit_cast<std::uint32_t>(value * 0x1p-112F);
    bits = static_cast<std::uint16_t>((wide >> 16U & 0x8000U) | (wide >> 13U & 0x7fffU));
  }
  explicit operator float() const {
    return std::bit_cast<float>((bits & 0x8000U) << 16U | (bits & 0x7fffU) << 13U) * 0x1p112F;
  }
};

struct BFloat16 {
  std::uint16_t bits = 0;

  BFloat16() = default;
  explicit BFloat16(float value) : bits(static_cast<std::uint16_t>(std::bit_cast<std::uint32_t>(value) >> 16U)) {}
  explicit operator float() const { return std::bit_cast<float>(std::uint32_t{bits} << 16U); }
};
