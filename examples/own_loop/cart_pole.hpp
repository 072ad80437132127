#pragma once

#include <array>
#include <cmath>
#include <random>

/// A pole that is balanced by pushing its cart left or right (Barto, Sutton and Anderson, 1983).
class CartPole {
 public:
  using State = std::array<float, 4>;

  explicit CartPole(std::mt19937_64& random) {
    for (float& value : state_) value = std::uniform_real_distribution(-0.05F, 0.05F)(random);
  }

  const State& state() const { return state_; }
  bool has_fallen() const { return std::abs(state_[0]) > 2.4F || std::abs(state_[2]) > 0.21F; }

  void push(bool to_the_right) {
    constexpr float gravity = 9.8F, mass = 1.1F, pole_mass = 0.1F, half_length = 0.5F;
    constexpr float seconds = 0.02F;
    auto& [position, speed, angle, spin] = state_;
    const float force = to_the_right ? 10 : -10;
    const float sine = std::sin(angle), cosine = std::cos(angle);
    const float thrust = (force + pole_mass * half_length * spin * spin * sine) / mass;
    const float turning = (gravity * sine - cosine * thrust) /
                          (half_length * (4.0F / 3 - pole_mass * cosine * cosine / mass));
    position += seconds * speed;
    speed += seconds * (thrust - pole_mass * half_length * turning * cosine / mass);
    angle += seconds * spin;
    spin += seconds * turning;
  }

 private:
  State state_;
};
